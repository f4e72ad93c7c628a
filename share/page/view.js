// The period that the timeline and the plots show, and the drags that change it.

import { address } from "./address.js";
import { drawBox, drawText } from "./canvas.js";
import { theme } from "./colours.js";
import { clamp, duration } from "./format.js";

const SHORTEST_NS = 20;
// The change to the address that shows everything.
export const WHOLE_RUN = { from: null, to: null };

export class View {
  constructor(home, end) {
    Object.assign(this, { home, end });
    this.watch(() => {
      const [from, to] = [address.number("from"), address.number("to")];
      Object.assign(this, from !== null && to > from ? this.fitted(from, to) : home);
    });
  }

  watch(listener) {
    address.watch(["from", "to"], listener);
  }

  fitted(from, to) {
    const span = Math.round(clamp(to - from, Math.min(SHORTEST_NS, this.end), this.end));
    const start = Math.round(clamp((from + to - span) / 2, 0, this.end - span));
    return { from: start, to: start + span };
  }

  // That period, with a share of its length to spare on each side.
  around(from, to, margin) {
    return this.fitted(from - margin * (to - from), to + margin * (to - from));
  }

  set(from, to) {
    address.set(this.fitted(from, to));
  }

  zoom(factor, around = (this.from + this.to) / 2) {
    factor = Math.max(factor, SHORTEST_NS / (this.to - this.from));
    this.set(around - (around - this.from) * factor, around + (this.to - around) * factor);
  }

  pan(ns) {
    this.set(this.from + ns, this.to + ns);
  }

  // Pans only if none of that period is in sight.
  reveal(from, to) {
    if (to < this.from || from > this.to) this.pan(from - (this.from + this.to) / 2);
  }

  reset() {
    address.go(WHOLE_RUN);
  }

  // The keys that work on every canvas with a time axis.
  keys() {
    const step = () => (this.to - this.from) / 8;
    const [closer, further] = [() => this.zoom(0.7), () => this.zoom(1 / 0.7)];
    return {
      w: closer,
      "+": closer,
      "=": closer,
      s: further,
      "-": further,
      a: () => this.pan(-step()),
      d: () => this.pan(step()),
      0: () => this.reset(),
    };
  }
}

// Calls `start(event)` on a press. It gives {move(x, y), end(x, moved)}.
export function onDrag(element, start) {
  element.addEventListener("pointerdown", (press) => {
    if (press.button !== 0) return;
    const drag = start(press);
    element.setPointerCapture(press.pointerId);
    element.onpointermove = (event) => drag.move(event.offsetX, event.offsetY);
    element.onpointerup = element.onpointercancel = (event) => {
      element.onpointermove = element.onpointerup = element.onpointercancel = null;
      const { offsetX } = event.type === "pointerup" ? event : press;
      drag.end?.(offsetX, Math.abs(offsetX - press.offsetX) > 3);
    };
  });
}

// A drag that marks a period on a canvas with a `scale`, and then shows that period.
export function selectPeriod(canvas, view, press) {
  const timeAt = (x) => canvas.scale.time(clamp(x, canvas.scale.left, canvas.scale.right));
  const period = (x) => [timeAt(press.offsetX), timeAt(x)].sort((a, b) => a - b);
  return {
    move(x) {
      canvas.selection = period(x);
      canvas.invalidate();
    },
    end(x, moved) {
      canvas.selection = null;
      canvas.invalidate();
      if (moved) address.go(view.fitted(...period(x)));
    },
  };
}

export function drawSelection(context, canvas, height) {
  if (!canvas.selection) return;
  const [left, right] = canvas.selection.map((time) => canvas.scale.x(time));
  context.globalAlpha = 0.25;
  drawBox(context, theme.accent, left, 0, right - left, height);
  context.globalAlpha = 1;
  const text = duration(canvas.selection[1] - canvas.selection[0]);
  drawText(context, text, (left + right) / 2, 10, { colour: theme.ink, align: "center" });
}
