// The zoomable timeline of threads and streams. Only the lines in sight are drawn.

const MOST_ARROWS_SHOWN = 600;
const gutter = (width) => (width < 700 ? 84 : 200);

class Timeline {
  constructor(data, slices, view, file) {
    Object.assign(this, { data, slices, view, file, marked: null, showArrows: true });
    this.gaps = groupBy(indexes(data.gaps.rank.length), (gap) => data.gaps.rank[gap]);
    let time = 0;
    this.sent = data.arrows.step.map((step) => (time += step));
    this.canvas = new Canvas(
      "Timeline",
      () => this.heightInSight(),
      (...args) => this.paint(...args),
    );
    this.axis = new Canvas(
      "Time axis",
      () => 22,
      (...args) => this.paintAxis(...args),
    );
    this.content = h("div", {}, this.canvas.element);
    this.scroller = h(".lanes", { tabIndex: 0, onscroll: () => this.refresh() }, this.content);
    this.status = hint();
    this.layOut(slices.rows.length > 48);
    this.listen();
    view.listeners.push(() => this.refresh());
  }

  heightInSight() {
    return Math.min(this.height, Math.max(innerHeight - 400, 360));
  }

  refresh() {
    this.canvas.invalidate();
    this.axis.invalidate();
  }

  // A line shows one row; when compact, all the rows of a track.
  layOut(compact) {
    Object.assign(this, { compact, lines: [], lineOfTrack: new Map() });
    let y = 0;
    for (const [track, rows] of groupBy(this.slices.rows, (row) => row.track)) {
      const rank = this.data.tracks.rank[track];
      const opensRank = this.lines.at(-1)?.rank !== rank;
      y += compact ? +opensRank : 3 + 4 * opensRank;
      (compact ? [rows] : rows.map((row) => [row])).forEach((shown, level) => {
        const line = { y, height: compact ? 12 : 17, rows: shown, track, rank, level };
        this.lines.push({ ...line, opensRank: opensRank && level === 0 });
        // Arrows meet a track at its first line of calls.
        if (this.lineOfTrack.get(track)?.rows[0].isRange ?? true) this.lineOfTrack.set(track, line);
        y += line.height + 1;
      });
    }
    this.height = y + 4;
    this.content.style.height = `${this.height}px`;
    this.refresh();
  }

  linesInSight() {
    const top = this.scroller.scrollTop;
    return this.lines.filter(({ y, height }) => y + height > top && y < top + this.canvas.height);
  }

  showRank(rank) {
    this.marked = rank;
    const line = rank === null ? null : this.lines.find((each) => each.rank >= rank);
    if (line) this.scroller.scrollTop = line.y - this.heightInSight() / 3;
    this.refresh();
  }

  paintAxis(context, width, height) {
    this.axis.scale = new TimeScale(this.view, gutter(width), width);
    drawText(context, `${duration(this.view.to - this.view.from)} shown`, 6, 12, {
      room: gutter(width) - 24,
    });
    if (!this.axis.selection) this.axis.scale.drawLabels(context, 12);
    drawSelection(context, this.axis, height);
  }

  paint(context, width, height) {
    const scale = (this.canvas.scale = new TimeScale(this.view, gutter(width), width));
    const lines = this.linesInSight();
    this.scroller.style.maxHeight = `${height + 2}px`;
    scale.drawGrid(context, 0, height);
    context.save();
    context.translate(0, -Math.round(this.scroller.scrollTop));
    const labels = [];
    const pixels = this.slices.rasterise(lines, scale, (line, slice) => labels.push([line, slice]));
    const hatch = hatching(context);
    lines.forEach((line, row) => {
      this.paintLineLabel(context, line, scale);
      for (const gap of this.gaps.get(line.rank) ?? []) {
        const [left, right] = [this.data.gaps.start[gap], this.data.gaps.end[gap]].map((t) =>
          scale.clampedX(t),
        );
        drawBox(context, hatch, left, line.y, right - left, line.height + 1);
      }
      drawPixels(context, pixels, scale.left, line.y, width - scale.left, line.height, row);
    });
    for (const [line, slice] of labels) this.paintSliceLabel(context, line, slice, scale);
    const arrowNote = this.showArrows && this.paintArrows(context, scale, lines);
    context.restore();
    drawSelection(context, this.canvas, height);
    this.describeDetail(lines, arrowNote);
  }

  paintLineLabel(context, line, scale) {
    const middle = line.y + line.height / 2 + 0.5;
    const marked = line.rank === this.marked;
    if (marked) drawBox(context, theme.accent, 0, line.y - 2, 3, line.height + 4);
    if (line.opensRank) {
      if (!this.compact && line !== this.lines[0])
        drawBox(context, theme.line, 0, line.y - 4, scale.right, 1);
      drawText(context, line.rank < 0 ? "launcher" : `rank ${line.rank}`, 6, middle, {
        colour: marked ? theme.accent : theme.ink,
      });
    }
    if (line.level === 0) {
      drawText(context, this.data.tracks.label[line.track], scale.left - 8, middle, {
        align: "right",
        room: Math.max(scale.left - 84, 0),
      });
    }
  }

  paintSliceLabel(context, line, slice, scale) {
    const { slices } = this;
    // In a compact line, ranges lie under calls, and only the outermost call has the room.
    const named = line.rows.length === 1 ? line.rows[0] : line.rows.find((row) => !row.isRange);
    if (!named || slice < named.first || slice >= named.stop) return;
    const left = scale.clampedX(slices.start[slice]) + 4;
    const room = scale.clampedX(slices.end[slice]) - left - 3;
    if (slices.fill[slice] >= 0 && room < 90) return;
    const faint = slices.fill[slice] >= 0 || slices.colours[slices.name[slice]][3] < 1;
    drawText(context, slices.label(slice, room), left, line.y + line.height / 2 + 0.5, {
      colour: faint ? theme.ink : "#14181f",
      room,
    });
  }

  // Gives a note if there are too many to draw.
  paintArrows(context, scale, lines) {
    const { flight, from, to } = this.data.arrows;
    const tracks = new Set(lines.map((line) => line.track));
    const shown = [];
    for (let i = 0; i < this.sent.length; i++) {
      if (this.sent[i] > scale.to || this.sent[i] + flight[i] < scale.from) continue;
      if (!tracks.has(from[i]) && !tracks.has(to[i])) continue;
      if (shown.push(i) > MOST_ARROWS_SHOWN) return "Zoom in to see messages. ";
    }
    context.beginPath();
    context.rect(scale.left, 0, scale.right, this.height);
    context.clip();
    context.globalAlpha = shown.length > 100 ? 0.3 : 0.65;
    context.strokeStyle = context.fillStyle = theme.ink;
    for (const i of shown) {
      const [source, target] = [from[i], to[i]].map((track) => this.lineOfTrack.get(track));
      if (!source || !target) continue;
      drawArrow(
        context,
        scale.x(this.sent[i]),
        source.y + source.height / 2,
        scale.x(this.sent[i] + flight[i]),
        target.y + target.height / 2,
      );
    }
    const { total } = this.data.arrows;
    return (
      total > this.sent.length &&
      `Arrows show ${count(this.sent.length)} of ${count(total)} messages. `
    );
  }

  describeDetail(lines, arrowNote) {
    const { tooDeep } = this.slices;
    const grain = largest(lines.map((line) => line.rows[0].grain));
    const ranks = lines.map((line) => line.rank).filter((rank) => rank >= 0);
    const file = /^[\w./][\w./+-]*$/.test(this.file) ? this.file : "FILE";
    const command =
      `rankscope export ${file} --format perfetto -o window.pftrace` +
      ` --from ${Math.floor(this.view.from / 1e3)}us --to ${Math.ceil(this.view.to / 1e3)}us` +
      (ranks.length > 0 ? ` --ranks ${ranks[0]}-${ranks.at(-1)}` : "");
    const shown = `${command} ${arrowNote} ${grain}`;
    if (shown === this.described) return; // Rewriting it would drop the reader's selection.
    this.described = shown;
    fill(
      this.status,
      arrowNote,
      tooDeep > 0 && `${plural(tooDeep, "event")} nested too deeply to draw. `,
      grain > 0 && [
        `Runs of events under ${duration(grain)} are merged. To see every event in sight: `,
        h("code", {}, command),
      ],
    );
  }

  hit(x, y) {
    const { scale } = this.canvas;
    const at = y + this.scroller.scrollTop;
    const line = this.linesInSight().find((each) => at >= each.y && at <= each.y + each.height + 1);
    if (!line || x < scale.left) return { line, slice: -1 };
    const found = line.rows.map((row) => this.slices.at(row, scale.time(x), 2 * scale.nsPerPixel));
    return { line, slice: found.findLast((slice) => slice >= 0) ?? -1 };
  }

  describe(x, y) {
    const { line, slice } = this.hit(x, y);
    if (!line) return null;
    const {
      data: { gaps, nodes, ranks, tracks },
      canvas: { scale },
    } = this;
    const owner =
      line.rank < 0 ? "launcher" : `rank ${line.rank} on ${nodes.hostname[ranks.node[line.rank]]}`;
    const where = h("span.soft", {}, `${owner}, ${tracks.label[line.track]}`);
    if (slice >= 0) return [...this.slices.describe(slice, scale), where];
    if (x < scale.left) return [where];
    const inGap = (gap) => gaps.start[gap] <= scale.time(x) && scale.time(x) < gaps.end[gap];
    return this.gaps.get(line.rank)?.some(inGap) ? ["Not recorded", where] : null;
  }

  listen() {
    const { canvas, view, scroller } = this;
    tooltip(canvas.element, (x, y) => this.describe(x, y));
    onDrag(this.axis.element, (press) => selectPeriod(this.axis, view, press));
    onDrag(canvas.element, (press) => {
      if (press.shiftKey) return selectPeriod(canvas, view, press);
      const [{ from, to, nsPerPixel }, top] = [canvas.scale, scroller.scrollTop];
      return {
        move(x, y) {
          const shift = (press.offsetX - x) * nsPerPixel;
          view.set(from + shift, to + shift);
          scroller.scrollTop = top + press.offsetY - y;
        },
      };
    });
    canvas.element.addEventListener(
      "wheel",
      (event) => {
        const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
        if (event.ctrlKey || event.metaKey) {
          const around = clamp(canvas.scale.time(event.offsetX), view.from, view.to);
          view.zoom(Math.exp(clamp(event.deltaY * pixels, -40, 40) / 100), around);
        } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
          view.pan(event.deltaX * pixels * canvas.scale.nsPerPixel);
        } else {
          return;
        }
        event.preventDefault();
      },
      { passive: false },
    );
    canvas.element.ondblclick = (event) => {
      const { slice } = this.hit(event.offsetX, event.offsetY);
      if (slice < 0) return view.zoom(0.25, canvas.scale.time(event.offsetX));
      const margin = this.slices.duration[slice] / 4;
      return view.set(this.slices.start[slice] - margin, this.slices.end[slice] + margin);
    };
    scroller.onkeydown = (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      const step = (view.to - view.from) / 8;
      const action = [
        [["w", "+", "="], () => view.zoom(0.7)],
        [["s", "-"], () => view.zoom(1 / 0.7)],
        [["a", "ArrowLeft"], () => view.pan(-step)],
        [["d", "ArrowRight"], () => view.pan(step)],
        [["0"], () => view.reset()],
      ].find(([keys]) => keys.includes(event.key));
      if (action) event.preventDefault();
      action?.[1]();
    };
  }

  elements() {
    const { view, slices } = this;
    const found = h("span.hint");
    const search = searchBox("Highlight a name", (text) => {
      const matches = slices.highlight(text);
      found.textContent =
        text &&
        `${slices.rows.some((row) => row.grain > 0) ? "about " : ""}${plural(matches, "event")}`;
      this.refresh();
    });
    const arrows = h("input", {
      type: "checkbox",
      checked: true,
      onchange: () => {
        this.showArrows = arrows.checked;
        this.refresh();
      },
    });
    const setDensity = (choice) => {
      const rank = this.linesInSight()[0]?.rank;
      this.layOut(choice === 1);
      this.scroller.scrollTop = (this.lines.find((line) => line.rank === rank)?.y ?? 0) - 7;
    };
    return [
      h(
        ".toolbar",
        {},
        choices(["Detailed", "Compact"], setDensity, +this.compact),
        rankBox("Go to rank", this.data.ranks.node.length, (rank) => this.showRank(rank)),
        search,
        found,
        this.sent.length > 0 && h("label", {}, arrows, " Messages"),
        h(
          "span.end",
          {},
          button("−", () => view.zoom(2), "Zoom out"),
          " ",
          button("+", () => view.zoom(0.5), "Zoom in"),
          " ",
          button("Reset", () => view.reset()),
        ),
      ),
      h(".axis", {}, this.axis.element),
      this.scroller,
      h(
        ".toolbar",
        {},
        legend(slices.families().map((family) => [titleOf(family), css(familyColour(family))])),
        h(
          "span.hint.end",
          {},
          "Ctrl + wheel or W/S zooms · drag or A/D pans · Shift + drag selects · " +
            "double-click fits an event",
        ),
      ),
      this.status,
    ];
  }
}

function drawArrow(context, x0, y0, x1, y1) {
  const angle = Math.atan2(y1 - y0, x1 - x0);
  context.beginPath();
  context.moveTo(x0, y0);
  context.lineTo(x1, y1);
  context.stroke();
  context.beginPath();
  context.moveTo(x1, y1);
  for (const side of [-0.4, 0.4]) {
    context.lineTo(x1 - 7 * Math.cos(angle + side), y1 - 7 * Math.sin(angle + side));
  }
  context.fill();
}
