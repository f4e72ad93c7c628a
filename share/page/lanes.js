// The timeline's threads and streams. Only the lines in sight are drawn.

import { address } from "./address.js";
import { Arrows } from "./arrows.js";
import {
  Canvas,
  TimeScale,
  drawBox,
  drawPixels,
  drawText,
  gutter,
  hatching,
  isNarrow,
} from "./canvas.js";
import { DARK_INK, theme } from "./colours.js";
import { chosenRank, h } from "./elements.js";
import { Explorer } from "./explorer.js";
import { clamp, groupBy, indexes } from "./format.js";
import { drawSelection, onDrag, selectPeriod } from "./view.js";

const CAPTION_HEIGHT = 15;

export class Lanes {
  // `onPaint` gets the lines in sight, and a note on the arrows.
  constructor(data, slices, view, path, onPaint) {
    Object.assign(this, { data, slices, view, path, onPaint, arrows: new Arrows(data.arrows) });
    this.gaps = groupBy(indexes(data.gaps.rank.length), (gap) => data.gaps.rank[gap]);
    this.isCompactByDefault = slices.rows.length > 48;
    this.canvas = new Canvas(
      "Timeline",
      () => this.fitWindow(),
      (...args) => this.paint(...args),
    );
    this.canvas.element.dataset.entry = "";
    this.content = h("div", {}, this.canvas.element);
    this.scroller = h(".lanes", { tabIndex: -1, onscroll: () => this.onScroll() }, this.content);
    this.explorer = new Explorer(this.canvas, this, {
      help:
        "A click or the arrow keys select an event; a double-click or Enter fits it. " +
        "Ctrl + wheel or W and S zoom; a drag or A and D pan; Shift + drag selects a period.",
      keys: view.keys(),
    });
    this.listen();
  }

  // Scrolling needs the element to be in the page.
  followAddress() {
    address.watch(["lines"], () => this.layOut());
    address.watch(["rank", "top", "event"], () => this.scrollToAddress());
    address.watch(["from", "to", "find", "arrows", "path"], () => this.canvas.invalidate());
  }

  get heightInSight() {
    return Math.min(this.height, Math.max(innerHeight - 460, 320));
  }

  fitWindow() {
    if (this.isNarrow !== isNarrow()) this.layOut();
    this.scroller.style.maxHeight = `${this.heightInSight + 2}px`;
    return this.heightInSight;
  }

  // A line shows one row; when compact, all the rows of a track.
  layOut() {
    const topRank = this.lines && this.linesInSight()[0]?.rank;
    const compact = (address.text("lines") || (this.isCompactByDefault && "compact")) === "compact";
    Object.assign(this, { compact, isNarrow: isNarrow(), lines: [], lineOfRow: [] });
    Object.assign(this, { lineOfTrack: new Map(), topOfRank: new Map() });
    let y = 2;
    for (const [track, rows] of groupBy(this.slices.rows, (row) => row.track)) {
      const { rank } = rows[0];
      const opensRank = !this.topOfRank.has(rank);
      y += (compact ? 3 * opensRank : 3 + 5 * opensRank) + (this.isNarrow ? CAPTION_HEIGHT : 0);
      if (opensRank) this.topOfRank.set(rank, y);
      (compact ? [rows] : rows.map((row) => [row])).forEach((shown, level) => {
        const height = compact ? 12 : 17;
        const line = { y, height, rows: shown, track, rank, level, opensRank: opensRank && !level };
        this.lines.push(line);
        for (const row of shown) this.lineOfRow[row.index] = line;
        // Arrows meet a track at its first line of calls.
        if (this.lineOfTrack.get(track)?.rows[0].isRange ?? true) this.lineOfTrack.set(track, line);
        y += height + 1;
      });
    }
    this.height = y + 4;
    this.content.style.height = `${this.height}px`;
    this.canvas.draw();
    if (this.topOfRank.has(topRank)) this.scrollTo(this.topOfRank.get(topRank) - CAPTION_HEIGHT);
  }

  linesInSight() {
    const top = this.scroller.scrollTop;
    return this.lines.filter(({ y, height }) => y + height > top && y < top + this.heightInSight);
  }

  scrollTo(y) {
    this.scroller.scrollTop = y;
    this.scrolledTo = this.scroller.scrollTop;
  }

  // Whichever of the event, the rank and the reader's own scrolling has changed says where to be.
  scrollToAddress() {
    const [before, number] = [this.shown ?? {}, address.number("event")];
    const event = number < this.slices.length ? number : null;
    const [rank, top] = [chosenRank(this.data.ranks.node.length), address.number("top")];
    this.shown = { event, rank, top };
    this.explorer.select(event);
    const line =
      (event !== null &&
        event !== before.event &&
        this.lineOfRow[this.slices.rowOf(event).index]) ||
      (rank !== null && rank !== before.rank && this.lines.find((each) => each.rank >= rank));
    if (top !== before.top && top !== this.topInSight() && !(line && top === null)) {
      this.scrollTo((this.topOfRank.get(top) ?? 0) - CAPTION_HEIGHT);
    } else if (line && !this.linesInSight().slice(1, -1).includes(line)) {
      this.scrollTo(line.y - this.heightInSight / 3);
      // The address would otherwise lead back to where the reader had scrolled before.
      if (top !== null) address.set({ top: this.topInSight() });
    }
  }

  topInSight() {
    return this.scroller.scrollTop > 0 ? Math.max(this.linesInSight()[0].rank, 0) : null;
  }

  onScroll() {
    this.canvas.invalidate();
    if (this.scroller.scrollTop === this.scrolledTo) return;
    this.scrolledTo = null;
    address.set({ top: this.topInSight() });
  }

  paint(context, width, height) {
    const scale = (this.canvas.scale = new TimeScale(this.view, gutter(), width));
    const lines = this.linesInSight();
    scale.drawGrid(context, 0, height);
    context.save();
    context.translate(0, -Math.round(this.scroller.scrollTop));
    const labels = [];
    const ink = theme.dark ? [255, 255, 255] : [20, 24, 31];
    const pixels = this.slices.rasterise(lines, scale, ink, (...label) => labels.push(label));
    const [hatch, span] = [hatching(context), width - scale.left];
    lines.forEach((line, row) => {
      this.paintLineLabel(context, line, scale);
      for (const gap of this.gaps.get(line.rank) ?? []) {
        const { start, end } = this.data.gaps;
        const [left, right] = [scale.clampedX(start[gap]), scale.clampedX(end[gap])];
        drawBox(context, hatch, left, line.y, right - left, line.height + 1);
      }
      drawPixels(context, pixels, scale.left, line.y, span, line.height, 2 * row);
      if (this.slices.marks)
        drawPixels(context, pixels, scale.left, line.y + line.height - 3, span, 3, 2 * row + 1);
    });
    for (const [line, slice] of labels) this.paintSliceLabel(context, line, slice, scale);
    context.beginPath();
    context.rect(scale.left, 0, span, this.height);
    context.clip();
    const isOn = (key) => address.text(key) !== "off";
    // The path's line would pass for a search's mark.
    if (isOn("path") && !this.slices.marks)
      this.path.paintOver(context, scale, (rank) => this.topOfRank.get(rank));
    const arrowNote = isOn("arrows") && this.arrows.paint(context, scale, lines, this.lineOfTrack);
    context.restore();
    drawSelection(context, this.canvas, height);
    this.onPaint(lines, arrowNote);
  }

  paintLineLabel(context, line, scale) {
    const middle = line.y + line.height / 2 + 0.5;
    const isChosen = line.rank === this.shown?.rank;
    if (isChosen) drawBox(context, theme.accent, 0, line.y - 2, 3, line.height + 4);
    if (line.opensRank) {
      const top = line.y - 5 - (this.isNarrow ? CAPTION_HEIGHT : 0);
      if (!this.compact && line !== this.lines[0])
        drawBox(context, theme.line, 0, top, scale.right, 1);
      const colour = isChosen ? theme.accent : theme.ink;
      drawText(context, line.rank < 0 ? "launcher" : `rank ${line.rank}`, 6, middle, { colour });
    }
    if (line.level > 0) return;
    const label = this.data.tracks.label[line.track];
    if (this.isNarrow)
      drawText(context, label, scale.left, line.y - 10, { room: scale.right - scale.left });
    else
      drawText(context, label, scale.left - 8, middle, { align: "right", room: scale.left - 76 });
  }

  paintSliceLabel(context, line, slice, scale) {
    const { slices } = this;
    // In a compact line, ranges lie under calls, and only the outermost call has the room.
    const named = line.rows.length === 1 ? line.rows[0] : line.rows.find((row) => !row.isRange);
    if (!named || slice < named.first || slice >= named.stop) return;
    const left = scale.clampedX(slices.start[slice]) + 4;
    const room = scale.clampedX(slices.end[slice]) - left - 3;
    if (slices.isRun(slice) && room < 90) return;
    drawText(context, slices.label(slice, room), left, line.y + line.height / 2 + 0.5, {
      colour: slices.isFaint(slice) ? theme.ink : DARK_INK,
      room,
    });
  }

  lineAt(y) {
    const at = y + this.scroller.scrollTop;
    return this.linesInSight().find((line) => at >= line.y && at <= line.y + line.height + 1);
  }

  itemAt(x, y) {
    const { scale } = this.canvas;
    const rows = x < scale.left ? [] : (this.lineAt(y)?.rows ?? []);
    const found = rows.map((row) => this.slices.at(row, scale.time(x), 3 * scale.nsPerPixel));
    return found.findLast((slice) => slice >= 0) ?? null;
  }

  step(slice, across, down) {
    const { slices, view } = this;
    const middle = (view.from + view.to) / 2;
    if (slice === null) {
      const lines = this.linesInSight();
      const line = lines.find(({ rank }) => rank === this.shown.rank) ?? lines[0];
      return slices.at(line.rows[0], middle, Infinity);
    }
    const row = slices.rowOf(slice);
    if (down === 0) return clamp(slice + across, row.first, row.stop - 1);
    const time =
      (Math.max(slices.start[slice], view.from) + Math.min(slices.end[slice], view.to)) / 2;
    return slices.at(slices.rows[row.index + down] ?? row, time, Infinity);
  }

  onSelect(event) {
    address.set({ event });
    if (event !== null) this.view.reveal(this.slices.start[event], this.slices.end[event]);
  }

  boxOf(slice) {
    const [{ slices }, { scale }] = [this, this.canvas];
    if (slices.end[slice] < scale.from || slices.start[slice] > scale.to) return null;
    const line = this.lineOfRow[slices.rowOf(slice).index];
    const [left, right] = [scale.clampedX(slices.start[slice]), scale.clampedX(slices.end[slice])];
    return [left, line.y - Math.round(this.scroller.scrollTop), right - left, line.height];
  }

  whereIs({ rank, track }) {
    const { nodes, ranks, tracks } = this.data;
    const owner = rank < 0 ? "launcher" : `rank ${rank} on ${nodes.hostname[ranks.node[rank]]}`;
    return h("span.soft", {}, `${owner}, ${tracks.label[track]}`);
  }

  describe(slice) {
    return [
      ...this.slices.describe(slice, this.canvas.scale),
      this.whereIs(this.slices.rowOf(slice)),
    ];
  }

  describeSpace(x, y) {
    const [line, { scale }, { gaps }] = [this.lineAt(y), this.canvas, this.data];
    if (!line) return null;
    if (x < scale.left) return [this.whereIs(line)];
    const inGap = (gap) => gaps.start[gap] <= scale.time(x) && scale.time(x) < gaps.end[gap];
    return this.gaps.get(line.rank)?.some(inGap) ? ["Not recorded", this.whereIs(line)] : null;
  }

  open(slice) {
    address.go(this.view.around(this.slices.start[slice], this.slices.end[slice], 0.25));
  }

  listen() {
    const { canvas, view, scroller } = this;
    onDrag(canvas.element, (press) => {
      if (press.shiftKey) return selectPeriod(canvas, view, press);
      const [{ from, to, nsPerPixel }, top] = [canvas.scale, scroller.scrollTop];
      return {
        move(x, y) {
          const shift = (press.offsetX - x) * nsPerPixel;
          if (shift !== 0) view.set(from + shift, to + shift);
          scroller.scrollTop = top + press.offsetY - y;
        },
      };
    });
    const onWheel = (event) => {
      const pixels = event.deltaMode === event.DOM_DELTA_PIXEL ? 1 : 30;
      if (event.ctrlKey || event.metaKey) {
        const around = clamp(canvas.scale.time(event.offsetX), view.from, view.to);
        view.zoom(Math.exp(clamp(event.deltaY * pixels, -40, 40) / 100), around);
      } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
        view.pan(event.deltaX * pixels * canvas.scale.nsPerPixel);
      } else {
        return;
      }
      event.preventDefault();
    };
    canvas.element.addEventListener("wheel", onWheel, { passive: false });
    canvas.element.ondblclick = ({ offsetX, offsetY }) => {
      const slice = this.itemAt(offsetX, offsetY);
      if (slice === null) view.zoom(0.25, canvas.scale.time(offsetX));
      else this.open(slice);
    };
  }
}
