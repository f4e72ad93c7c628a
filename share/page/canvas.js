// Canvases that follow their size and the colour scheme, and what is drawn on all of them.

import { theme } from "./colours.js";
import { h } from "./elements.js";
import { clamp, indexes, moment, roundStep } from "./format.js";

export const canvases = [];

export const isNarrow = () => innerWidth < 720;
// The room for labels, left of everything that shares the timeline's axis.
export const gutter = () => (isNarrow() ? 64 : 200);

export class Canvas {
  // `height` is a function of the width. `paint` gets the context, the width and the height.
  constructor(label, height, paint) {
    this.element = h("canvas", { role: "img", ariaLabel: label });
    Object.assign(this, { heightFor: height, paint, width: 0, height: 0, queued: false });
    new ResizeObserver(() => this.element.clientWidth !== this.width && this.invalidate()).observe(
      this.element,
    );
    canvases.push(this);
  }

  invalidate() {
    if (!this.queued) requestAnimationFrame(() => this.draw());
    this.queued = true;
  }

  draw() {
    const { element } = this;
    this.queued = false;
    this.width = element.clientWidth;
    if (this.width === 0) return;
    this.height = this.heightFor(this.width);
    element.style.height = `${this.height}px`;
    element.width = Math.round(this.width * devicePixelRatio);
    element.height = Math.round(this.height * devicePixelRatio);
    const context = element.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(context, { font: `11px ${theme.sans}`, textBaseline: "middle" });
    context.save();
    this.paint(context, this.width, this.height);
    context.restore();
    this.overlay?.(context);
  }
}

export function drawBox(context, colour, x, y, width, height) {
  context.fillStyle = colour;
  context.fillRect(x, y, width, height);
}

// Text cut to `room` pixels.
export function drawText(
  context,
  text,
  x,
  y,
  { colour = theme.soft, align = "left", room = Infinity } = {},
) {
  let shown = text.length > room / 3 ? text.slice(0, room / 3) : text;
  for (let width; shown && (width = context.measureText(shown).width) > room; ) {
    shown = shown.slice(0, Math.max(Math.floor((shown.length * room) / width) - 1, 0));
  }
  if (shown !== text) shown = shown.length > 2 ? `${shown.slice(0, -1)}…` : "";
  Object.assign(context, { fillStyle: colour, textAlign: align });
  context.fillText(shown, x, y);
}

export function drawArrowHead(context, x, y, angle) {
  context.beginPath();
  context.moveTo(x, y);
  for (const side of [-0.4, 0.4]) {
    context.lineTo(x - 8 * Math.cos(angle + side), y - 8 * Math.sin(angle + side));
  }
  context.fill();
}

// Stretches an image, or one row of it, without blurring.
export function drawPixels(context, source, x, y, width, height, row = null) {
  context.imageSmoothingEnabled = false;
  context.drawImage(
    source,
    0,
    row ?? 0,
    source.width,
    row === null ? source.height : 1,
    x,
    y,
    width,
    height,
  );
}

export function canvasOf(image) {
  const canvas = h("canvas", { width: image.width, height: image.height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

export function hatching(context) {
  const tile = h("canvas", { width: 6, height: 6 });
  const pen = tile.getContext("2d");
  pen.globalAlpha = 0.45;
  for (let i = 0; i < 6; i++) drawBox(pen, theme.soft, i, 5 - i, 1, 1);
  return context.createPattern(tile, "repeat");
}

// Maps a period of time onto the pixels from `left` to `right`.
export class TimeScale {
  constructor({ from, to }, left, right) {
    Object.assign(this, {
      from,
      to,
      left,
      right,
      nsPerPixel: (to - from) / Math.max(right - left, 1),
    });
  }

  x(time) {
    return this.left + (time - this.from) / this.nsPerPixel;
  }
  clampedX(time) {
    return clamp(this.x(time), this.left, this.right);
  }
  time(x) {
    return this.from + (x - this.left) * this.nsPerPixel;
  }
  label(time) {
    return moment(time, this.nsPerPixel, this.to);
  }

  ticks() {
    const step = roundStep(Math.max(this.nsPerPixel * (this.label(this.to).length * 5 + 36), 1));
    const first = Math.ceil(this.from / step);
    return indexes(Math.max(Math.floor(this.to / step) - first + 1, 0)).map((index) => {
      const time = (first + index) * step;
      return { x: Math.round(this.x(time)), label: moment(time, step, this.to) };
    });
  }

  drawLabels(context, y) {
    for (const { x, label } of this.ticks()) {
      const half = context.measureText(label).width / 2;
      drawText(context, label, Math.min(x, this.right - half), y, { align: "center" });
    }
  }

  drawGrid(context, top, height) {
    for (const { x } of this.ticks()) drawBox(context, theme.line, x, top, 1, height);
  }
}
