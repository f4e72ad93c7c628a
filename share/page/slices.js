// The timeline's events: finding them, and turning them into pixels.

const NEVER_ENDED = -2;
const SPECIAL_PEERS = new Map([
  [-2, "any source"],
  [-3, "MPI_PROC_NULL"],
]);

class Slices {
  constructor({ slices, rows, names }) {
    Object.assign(this, slices, { names });
    this.start = new Float64Array(slices.gap.length);
    this.end = new Float64Array(slices.gap.length);
    let next = 0;
    // The slices of a row do not overlap, so both their starts and their ends are sorted.
    this.rows = rows.track.map((track, row) => {
      const first = next;
      for (let time = 0; next < first + rows.length[row]; next++) {
        this.start[next] = time += slices.gap[next];
        this.end[next] = time += slices.duration[next];
      }
      return { track, isRange: rows.isRange[row], grain: rows.grain[row], first, stop: next };
    });
    this.lastEnd = largest(this.end);
    this.highlight("");
  }

  // Names without `text` turn faint. Gives how many calls still stand out.
  highlight(text) {
    const { names } = this;
    const matches = names.text.map((name) => name.toLowerCase().includes(text));
    this.colours = names.text.map((name, at) =>
      matches[at] ? [...nameColour(names.category[at], name), 1] : [150, 156, 166, 0.25],
    );
    return this.name.reduce((sum, name, at) => sum + (matches[name] ? this.calls[at] : 0), 0);
  }

  families() {
    const { text, category } = this.names;
    const used = new Set(
      [...new Set(this.name)].map((name) => familyOf(category[name], text[name])),
    );
    return [...used].sort();
  }

  firstEndingFrom(row, time) {
    let [low, high] = [row.first, row.stop];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (this.end[middle] < time) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  // The slice of a row at a time, or the nearest within `slack`, or -1.
  at(row, time, slack) {
    const next = this.firstEndingFrom(row, time);
    const after = next < row.stop ? this.start[next] - time : Infinity;
    const before = next > row.first ? time - this.end[next - 1] : Infinity;
    if (Math.min(after, before) > slack) return -1;
    return after <= before ? next : next - 1;
  }

  // Sums each pixel's colour, weighted by how much of it the slices cover. Calls `onWide` for
  // slices with room for a label.
  accumulate(row, scale, sums, onWide) {
    const width = sums.length / 4;
    const perNs = width / (scale.to - scale.from);
    const wide = 24 * devicePixelRatio;
    const { start, end, fill: fills, name, colours } = this;
    const { from, to } = scale;
    sums.fill(0);
    for (let i = this.firstEndingFrom(row, from); i < row.stop && start[i] < to; i++) {
      const left = Math.max((start[i] - from) * perNs, 0);
      let right = clamp((end[i] - from) * perNs, left + 1e-4, width);
      if (right - left > wide) onWide(i);
      if (right - left > 6 && right < width && fills[i] < 0) right -= 1;
      const colour = colours[name[i]];
      const density = colour[3] * (fills[i] < 0 ? 1 : Math.max(fills[i], 1) / 100);
      for (let pixel = Math.floor(left); pixel < right; pixel++) {
        const weight = density * (Math.min(right, pixel + 1) - Math.max(left, pixel));
        sums[4 * pixel] += weight * colour[0];
        sums[4 * pixel + 1] += weight * colour[1];
        sums[4 * pixel + 2] += weight * colour[2];
        sums[4 * pixel + 3] += weight;
      }
    }
  }

  // One row of pixels for each line. A line's later rows are laid over its earlier ones.
  rasterise(lines, scale, onWide) {
    const width = Math.max(Math.round((scale.right - scale.left) * devicePixelRatio), 1);
    const image = new ImageData(width, Math.max(lines.length, 1));
    const sums = new Float32Array(4 * width);
    lines.forEach((line, y) => {
      const pixels = image.data.subarray(4 * width * y);
      for (const row of line.rows) {
        this.accumulate(row, scale, sums, (slice) => onWide(line, slice));
        const strength = line.rows.length > 1 && row.isRange ? 0.6 : 1;
        for (let at = 0; at < sums.length; at += 4) {
          const covered = sums[at + 3];
          if (covered === 0) continue;
          // Even the briefest event leaves a mark.
          const over = strength * Math.min(0.16 + 0.84 * covered, 1);
          const under = (pixels[at + 3] / 255) * (1 - over);
          for (let c = at; c < at + 3; c++) {
            pixels[c] = ((sums[c] / covered) * over + pixels[c] * under) / (over + under);
          }
          pixels[at + 3] = 255 * (over + under);
        }
      }
    });
    return canvasOf(image);
  }

  label(slice, room) {
    const whole = this.names.text[this.name[slice]];
    const text = room < 7 * whole.length ? whole.replace(/^(MPI_|void )/, "") : whole;
    if (this.fill[slice] >= 0) return `${count(this.calls[slice])} merged`;
    return this.fill[slice] === NEVER_ENDED ? `${text} (never ended)` : text;
  }

  describe(slice, scale) {
    const name = this.name[slice];
    const [text, calls, peer] = [this.names.text[name], this.calls[slice], this.peer[slice]];
    const mark = swatch(css(nameColour(this.names.category[name], text)));
    const when = `${duration(this.duration[slice])}, from ${scale.label(this.start[slice])}`;
    if (this.fill[slice] >= 0) {
      return [
        [mark, `${count(calls)} short events, such as ${text}`],
        when,
        `They fill ${this.fill[slice]}% of that time`,
      ];
    }
    return [
      [mark, text],
      when,
      this.fill[slice] === NEVER_ENDED && "It never ended",
      calls > 1 && `${count(calls)} unsuccessful polls`,
      this.bytes[slice] >= 0 && size(this.bytes[slice]),
      peer !== -1 && `Peer: ${SPECIAL_PEERS.get(peer) ?? `rank ${peer}`}`,
      this.names.domain[name] && `Domain: ${this.names.domain[name]}`,
    ];
  }
}
