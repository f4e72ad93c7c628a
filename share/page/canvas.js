// Canvases that follow their size and the colour scheme, and the time window that they share.

const theme = {};
const canvases = [];

function readTheme() {
  const style = getComputedStyle(document.documentElement);
  for (const key of ["card", "ink", "soft", "line", "well", "accent", "bad", "sans"]) {
    theme[key] = style.getPropertyValue(`--${key}`);
  }
  theme.dark = matchMedia("(prefers-color-scheme: dark)").matches;
}

class Canvas {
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
    this.paint(context, this.width, this.height);
  }
}

function drawBox(context, colour, x, y, width, height) {
  context.fillStyle = colour;
  context.fillRect(x, y, width, height);
}

// Text cut to `room` pixels.
function drawText(
  context,
  text,
  x,
  y,
  { colour = theme.soft, align = "left", room = Infinity } = {},
) {
  let shown = text.length > room / 3 ? text.slice(0, room / 3) : text;
  for (let width; shown && (width = context.measureText(shown).width) > room;) {
    shown = shown.slice(0, Math.max(Math.floor((shown.length * room) / width) - 1, 0));
  }
  if (shown !== text) shown = shown.length > 2 ? `${shown.slice(0, -1)}…` : "";
  Object.assign(context, { fillStyle: colour, textAlign: align });
  context.fillText(shown, x, y);
}

// Stretches an image, or one row of it, without blurring.
function drawPixels(context, source, x, y, width, height, row = null) {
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

function canvasOf(image) {
  const canvas = h("canvas", { width: image.width, height: image.height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function hatching(context) {
  const tile = h("canvas", { width: 6, height: 6 });
  const pen = tile.getContext("2d");
  pen.globalAlpha = 0.45;
  for (let i = 0; i < 6; i++) drawBox(pen, theme.soft, i, 5 - i, 1, 1);
  return context.createPattern(tile, "repeat");
}

// Maps a period of time onto the pixels from `left` to `right`.
class TimeScale {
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

// The period that the timeline and the plots show.
class View {
  constructor(home, end) {
    Object.assign(this, { home, end, ...home, listeners: [] });
  }

  set(from, to) {
    const span = clamp(to - from, Math.min(20, this.end), this.end);
    this.from = clamp((from + to - span) / 2, 0, this.end - span);
    this.to = this.from + span;
    this.listeners.forEach((listener) => listener());
  }

  zoom(factor, around = (this.from + this.to) / 2) {
    factor = Math.max(factor, 20 / (this.to - this.from));
    this.set(around - (around - this.from) * factor, around + (this.to - around) * factor);
  }

  pan(ns) {
    this.set(this.from + ns, this.to + ns);
  }
  reset() {
    this.set(this.home.from, this.home.to);
  }
}

// Calls `start(event)` on a press. It gives {move(x, y), end(x, y, moved)}.
function onDrag(element, start) {
  element.addEventListener("pointerdown", (press) => {
    if (press.button !== 0) return;
    const drag = start(press);
    element.setPointerCapture(press.pointerId);
    element.onpointermove = (event) => drag.move(event.offsetX, event.offsetY);
    element.onpointerup = element.onpointercancel = (event) => {
      element.onpointermove = element.onpointerup = element.onpointercancel = null;
      const { offsetX, offsetY } = event.type === "pointerup" ? event : press;
      drag.end?.(offsetX, offsetY, Math.abs(offsetX - press.offsetX) > 3);
    };
  });
}

// A drag that marks a period on a canvas with a `scale`, and then shows that period.
function selectPeriod(canvas, view, press, onClick = () => {}) {
  const timeAt = (x) => canvas.scale.time(clamp(x, canvas.scale.left, canvas.scale.right));
  const period = (x) => [timeAt(press.offsetX), timeAt(x)].sort((a, b) => a - b);
  return {
    move(x) {
      canvas.selection = period(x);
      canvas.invalidate();
    },
    end(x, y, moved) {
      canvas.selection = null;
      canvas.invalidate();
      if (moved) view.set(...period(x));
      else onClick(timeAt(x), y);
    },
  };
}

function drawSelection(context, canvas, height) {
  if (!canvas.selection) return;
  const [left, right] = canvas.selection.map((time) => canvas.scale.x(time));
  context.globalAlpha = 0.25;
  drawBox(context, theme.accent, left, 0, right - left, height);
  context.globalAlpha = 1;
  const text = duration(canvas.selection[1] - canvas.selection[0]);
  drawText(context, text, (left + right) / 2, 10, { colour: theme.ink, align: "center" });
}
