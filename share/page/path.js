// The critical path: a strip above the timeline, and a line through the ranks that it passes.

import { address } from "./address.js";
import { Canvas, TimeScale, drawBox, drawText, gutter, isNarrow } from "./canvas.js";
import { DARK_INK, numberColour, theme } from "./colours.js";
import { Explorer } from "./explorer.js";
import { bisect, clamp, duration } from "./format.js";

const PATH_HEIGHT = 20;
const MOST_JOINS_SHOWN = 150;

export class CriticalPath {
  constructor({ path, texts }, view) {
    Object.assign(this, path, { texts: texts.all, view, length: path.gap.length });
    let time = 0;
    this.end = Float64Array.from(path.gap, (gap, at) => (time += gap + path.duration[at]));
    this.start = this.end.map((end, at) => end - path.duration[at]);
    this.canvas = new Canvas(
      "Critical path",
      () => PATH_HEIGHT,
      (...args) => this.paint(...args),
    );
    this.explorer = new Explorer(this.canvas, this, { help: "", keys: view.keys() });
    this.canvas.element.ondblclick = () => this.explorer.openSelected();
    view.watch(() => this.canvas.invalidate());
  }

  at(time) {
    const stretch = bisect(0, this.length, (index) => this.end[index] > time);
    return this.start[stretch] <= time ? stretch : null;
  }

  // The stretch in the middle of each pixel, with like neighbours joined.
  runs(scale) {
    const runs = [];
    for (let x = scale.left; x < scale.right; x++) {
      const stretch = this.at(scale.time(x + 0.5));
      if (stretch === null) continue;
      const [rank, label, last] = [this.rank[stretch], this.label[stretch], runs.at(-1)];
      if (last?.right === x && last.rank === rank && last.label === label) last.right++;
      else runs.push({ rank, label, left: x, right: x + 1 });
    }
    return runs;
  }

  paint(context, width, height) {
    const scale = (this.canvas.scale = new TimeScale(this.view, gutter(), width));
    drawText(context, isNarrow() ? "Crit. path" : "Critical path", 6, height / 2, {
      colour: theme.ink,
    });
    for (const { rank, label, left, right } of this.runs(scale)) {
      const room = right - left;
      drawBox(context, numberColour(rank), left, 2, room - (room > 6), height - 4);
      const text = room > 60 ? `rank ${rank}: ${this.texts[label]}` : `${rank}`;
      if (room > 12)
        drawText(context, text, left + 3, height / 2, { colour: DARK_INK, room: room - 5 });
    }
  }

  // `topOf` gives the height at which a rank's lines begin.
  paintOver(context, scale, topOf) {
    const runs = this.runs(scale).filter(({ rank }) => topOf(rank) !== undefined);
    const hops = runs.filter(({ rank }, at) => at > 0 && runs[at - 1].rank !== rank).length;
    runs.forEach(({ rank, left, right }, at) => {
      const [y, before] = [topOf(rank) - 3, topOf(runs[at - 1]?.rank) - 3];
      drawBox(context, theme.ink, left, y, right - left, 3);
      if (hops <= MOST_JOINS_SHOWN && runs[at - 1]?.right === left) {
        drawBox(context, theme.soft, left, Math.min(y, before), 1, Math.abs(y - before));
      }
    });
  }

  itemAt(x) {
    return x < this.canvas.scale.left ? null : this.at(this.canvas.scale.time(x));
  }

  step(stretch, across) {
    const first = bisect(0, this.length, (index) => this.end[index] > this.view.from);
    return clamp(stretch === null ? first : stretch + across, 0, this.length - 1);
  }

  onSelect(stretch) {
    if (stretch !== null) this.view.reveal(this.start[stretch], this.end[stretch]);
  }

  boxOf(stretch) {
    const [left, right] = [this.start, this.end].map((times) =>
      this.canvas.scale.clampedX(times[stretch]),
    );
    return [left, 1, right - left, PATH_HEIGHT - 2];
  }

  describe(stretch) {
    return [
      `Critical path, on rank ${this.rank[stretch]}: ${this.texts[this.label[stretch]]}`,
      `${duration(this.duration[stretch])}, from ${this.canvas.scale.label(this.start[stretch])}`,
      this.shortest > 0 && `Parts under ${duration(this.shortest)} join their neighbours`,
    ];
  }

  open(stretch) {
    const period = this.view.around(this.start[stretch], this.end[stretch], 1);
    address.go({ ...period, rank: this.rank[stretch] });
  }
}
