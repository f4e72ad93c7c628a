// The timeline's events: finding them, and turning them into pixels. A slice is one event, or a run
// of short ones that lists its parts.

import { canvasOf } from "./canvas.js";
import { css, familyOf, nameColour } from "./colours.js";
import { swatch } from "./elements.js";
import { bisect, clamp, count, duration, largest, percent, size } from "./format.js";

const NEVER_ENDED = -1;
const FAINT = [150, 156, 166, 0.3];
const LEAST_MARK_WIDTH = 3;
const SPECIAL_PEERS = new Map([
  [-2, "any source"],
  [-3, "MPI_PROC_NULL"],
]);

function readKinds({ kinds, names, texts }) {
  return kinds.name.map((name, kind) => ({
    text: names.text[name],
    brief: texts.all[names.brief[name]] || names.text[name],
    category: names.category[name],
    domain: names.domain[name],
    path: texts.all[kinds.path[kind]],
    site: texts.all[kinds.site[kind]],
    calls: kinds.calls[kind],
    colour: [...nameColour(names.category[name], names.text[name]), 1],
  }));
}

export class Slices {
  constructor(data) {
    const { slices, rows, tracks } = data;
    Object.assign(this, slices, { kinds: readKinds(data), partColumns: data.parts, marks: null });
    this.length = slices.gap.length;
    this.start = new Float64Array(this.length);
    this.end = new Float64Array(this.length);
    let next = 0;
    // The slices of a row do not overlap, so both their starts and their ends are sorted.
    this.rows = rows.track.map((track, index) => {
      const first = next;
      for (let time = 0; next < first + rows.length[index]; next++) {
        this.start[next] = time += slices.gap[next];
        this.end[next] = time += slices.duration[next];
      }
      const [isRange, grain] = [rows.isRange[index], rows.grain[index]];
      return { index, track, rank: tracks.rank[track], isRange, grain, first, stop: next };
    });
    this.lastEnd = largest(this.end);
    this.readRuns();
  }

  // A run is drawn in the colour of its longest part, and as dense as its events fill it.
  readRuns() {
    this.firstPart = new Uint32Array(this.length);
    this.density = new Float32Array(this.length).fill(1);
    for (let slice = 0, next = 0; slice < this.length; slice++) {
      if (!this.isRun(slice)) continue;
      this.firstPart[slice] = next;
      next += this.parts[slice];
      let [sum, most] = [0, -1];
      this.eachPart(slice, (kind, calls, busy) => {
        sum += busy;
        if (kind >= 0 && busy > most) [this.kind[slice], most] = [kind, busy];
      });
      this.density[slice] = clamp(sum / this.duration[slice] || 0, 0.01, 1);
    }
  }

  isRun(slice) {
    return this.parts[slice] > 0;
  }

  // Calls visit(kind, calls, time). The kind is -1 for what a run could not list.
  eachPart(slice, visit) {
    if (!this.isRun(slice)) return visit(this.kind[slice], this.calls[slice], this.duration[slice]);
    const { kind, calls, busy } = this.partColumns;
    const first = this.firstPart[slice];
    for (let at = first; at < first + this.parts[slice]; at++) visit(kind[at], calls[at], busy[at]);
  }

  families() {
    return [...new Set(this.kinds.map(({ category, text }) => familyOf(category, text)))].sort();
  }

  rowOf(slice) {
    return this.rows[bisect(0, this.rows.length, (row) => this.rows[row].stop > slice)];
  }

  firstEndingFrom(row, time) {
    return bisect(row.first, row.stop, (slice) => this.end[slice] >= time);
  }

  // The slice of a row at a time, or the nearest within `slack`, or -1.
  at(row, time, slack) {
    const next = this.firstEndingFrom(row, time);
    const after = next < row.stop ? this.start[next] - time : Infinity;
    const before = next > row.first ? time - this.end[next - 1] : Infinity;
    if (Math.min(after, before) > slack) return -1;
    return after <= before ? next : next - 1;
  }

  // Sums each pixel's colour, weighted by how much of it the slices cover, and notes the kind of
  // any search's match there. Calls `onWide` for slices with room for a label.
  accumulate(row, { from, to }, sums, found, onWide) {
    const width = found.length;
    const perNs = width / (to - from);
    const wide = 24 * devicePixelRatio;
    const { start, end, density, kind, kinds, marks } = this;
    sums.fill(0);
    for (let i = this.firstEndingFrom(row, from); i < row.stop && start[i] < to; i++) {
      const left = Math.max((start[i] - from) * perNs, 0);
      let right = clamp((end[i] - from) * perNs, left + 1e-4, width);
      if (right - left > wide) onWide(i);
      if (right - left > 6 && right < width && !this.isRun(i)) right -= 1;
      if (marks?.[i] >= 0) {
        // A mark as long as a whole run would pass for one long match.
        const least = left + LEAST_MARK_WIDTH * devicePixelRatio;
        found.fill(marks[i], left, this.isRun(i) ? least : Math.max(right, least));
      }
      const colour = marks ? FAINT : kinds[kind[i]].colour;
      for (let pixel = Math.floor(left); pixel < right; pixel++) {
        const weight =
          colour[3] * density[i] * (Math.min(right, pixel + 1) - Math.max(left, pixel));
        sums[4 * pixel] += weight * colour[0];
        sums[4 * pixel + 1] += weight * colour[1];
        sums[4 * pixel + 2] += weight * colour[2];
        sums[4 * pixel + 3] += weight;
      }
    }
  }

  // Two rows of pixels for each line: its slices, and then its matches alone, in `ink`. A line's
  // later rows are laid over its earlier ones.
  rasterise(lines, scale, ink, onWide) {
    const width = Math.max(Math.round((scale.right - scale.left) * devicePixelRatio), 1);
    const image = new ImageData(width, Math.max(2 * lines.length, 1));
    const [sums, found] = [new Float32Array(4 * width), new Int32Array(width)];
    lines.forEach((line, y) => {
      const pixels = image.data.subarray(8 * width * y);
      found.fill(-1);
      for (const row of line.rows) {
        this.accumulate(row, scale, sums, found, (slice) => onWide(line, slice));
        blend(pixels, sums, line.rows.length > 1 && row.isRange ? 0.6 : 1);
      }
      for (let pixel = 0; this.marks && pixel < width; pixel++) {
        if (found[pixel] < 0) continue;
        pixels.set(this.kinds[found[pixel]].colour, 4 * pixel);
        pixels.set(ink, 4 * (width + pixel));
        pixels[4 * pixel + 3] = pixels[4 * (width + pixel) + 3] = 255;
      }
    });
    return canvasOf(image);
  }

  isFaint(slice) {
    return this.marks ? this.marks[slice] < 0 : this.isRun(slice);
  }

  label(slice, room) {
    const whole = this.kinds[this.kind[slice]].brief;
    const text = room < 7 * whole.length ? whole.replace(/^MPI_/, "") : whole;
    if (this.isRun(slice)) return `${count(this.calls[slice])} merged`;
    return this.parts[slice] === NEVER_ENDED ? `${text} (never ended)` : text;
  }

  describe(slice, scale) {
    const { text, colour, domain, path, site } = this.kinds[this.kind[slice]];
    const [calls, peer] = [this.calls[slice], this.peer[slice]];
    const mark = swatch(css(colour.slice(0, 3)));
    const when = `${duration(this.duration[slice])}, from ${scale.label(this.start[slice])}`;
    if (this.isRun(slice)) {
      const parts = [];
      this.eachPart(slice, (kind, times, busy) =>
        parts.push(`${count(times)} of ${this.kinds[kind]?.brief ?? "others"}: ${duration(busy)}`),
      );
      const filled = `They fill ${percent(this.density[slice])} of that time`;
      return [[mark, `${count(calls)} short events`], when, filled, ...parts.slice(0, 12)];
    }
    return [
      [mark, text],
      when,
      this.parts[slice] === NEVER_ENDED && "It never ended",
      calls > 1 && `${count(calls)} unsuccessful polls`,
      this.bytes[slice] >= 0 && size(this.bytes[slice]),
      peer !== -1 && `Peer: ${SPECIAL_PEERS.get(peer) ?? `rank ${peer}`}`,
      site && `Called from ${site}`,
      path && path !== text && `Phase: ${path}`,
      domain && `Domain: ${domain}`,
    ];
  }
}

function blend(pixels, sums, strength) {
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
