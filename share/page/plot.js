// Curves over the period that the timeline shows. Lines differ in their dashes as well as in colour.

import { Canvas, TimeScale, drawBox, drawText } from "./canvas.js";
import { theme } from "./colours.js";
import { fill, h, swatch } from "./elements.js";
import { Explorer } from "./explorer.js";
import { clamp, largest, nearest, roundStep } from "./format.js";
import { drawSelection, onDrag, selectPeriod } from "./view.js";

const LINE_STYLES = [
  ["#3b7ddd", []],
  ["#e07b16", [7, 3]],
  ["#2fa66a", [2, 3]],
  ["#dd4b54", [8, 3, 2, 3]],
  ["#9467d6", [14, 4]],
  ["#1fa3b3", [4, 6]],
  ["#d667b0", [8, 3, 2, 3, 2, 3]],
  ["#9a9a2e", [2, 7]],
];
const BAND_COLOUR = "#3b7ddd44";
export const MOST_CURVES = LINE_STYLES.length;

function styleLine(context, line) {
  Object.assign(context, { strokeStyle: LINE_STYLES[line][0], lineWidth: 1.75, lineJoin: "round" });
  context.setLineDash(LINE_STYLES[line][1]);
}

function lineSample(line) {
  const sample = h("canvas.sample", { width: 28, height: 10 });
  const context = sample.getContext("2d");
  styleLine(context, line);
  context.moveTo(0, 5);
  context.lineTo(28, 5);
  context.stroke();
  return sample;
}

export class Plot {
  // `onOpen` gets the index of a point. `unit` is "bytes" where the axis should step in twos.
  constructor(label, view, { height, format, unit, help, onOpen }) {
    Object.assign(this, { view, format, unit, open: onOpen, legend: h(".legend") });
    this.canvas = new Canvas(
      label,
      () => height,
      (...args) => this.paint(...args),
    );
    this.explorer = new Explorer(this.canvas, this, { help, keys: view.keys() });
    view.watch(() => this.canvas.invalidate());
    onDrag(this.canvas.element, (press) => selectPeriod(this.canvas, view, press));
  }

  // Each curve, and each edge of the band, has a value or null for each of the times.
  show(times, curves, band = null) {
    Object.assign(this, { times, curves, band });
    const values = [
      ...curves.map((curve) => curve.values),
      band?.low ?? [],
      band?.high ?? [],
    ].flat();
    const round = (value) => {
      const step =
        this.unit === "bytes" ? 2 ** Math.ceil(Math.log2(value / 4)) : 2 * roundStep(value / 10);
      return Math.ceil(value / step) * step;
    };
    const [highest, deepest] = [largest(values), largest(values.map((value) => -value))];
    [this.low, this.high] = [deepest && -round(deepest), highest ? round(highest) : +!deepest];
    fill(
      this.legend,
      curves.map(({ label }, line) => h("span", {}, lineSample(line), label)),
      band && h("span", {}, swatch(BAND_COLOUR), band.label),
    );
    this.canvas.invalidate();
  }

  paint(context, width, height) {
    const { low, high, times, band } = this;
    const scale = (this.canvas.scale = new TimeScale(this.view, 74, width));
    const y = (value) => 8 + ((high - value) / (high - low)) * (height - 30);
    for (const value of [low, (low + high) / 2, high]) {
      drawBox(context, theme.line, scale.left, Math.round(y(value)), width, 1);
      drawText(context, this.format(value), scale.left - 6, y(value), { align: "right" });
    }
    scale.drawLabels(context, height - 10);
    drawSelection(context, this.canvas, height - 20);
    context.rect(scale.left, 0, width, height);
    context.clip();
    const points = (values) =>
      values.flatMap((value, at) => (value === null ? [] : [[scale.x(times[at]), y(value)]]));
    const trace = (path) => {
      context.beginPath();
      path.forEach((point) => context.lineTo(...point));
      if (path.length === 1) context.arc(...path[0], 2, 0, 7);
    };
    if (band) {
      trace([...points(band.high), ...points(band.low).reverse()]);
      context.fillStyle = BAND_COLOUR;
      context.fill();
    }
    this.curves.forEach(({ values }, line) => {
      trace(points(values));
      styleLine(context, line);
      context.stroke();
    });
  }

  itemAt(x) {
    return x < this.canvas.scale.left ? null : nearest(this.times, this.canvas.scale.time(x));
  }

  // Up and down go twenty times as far.
  step(at, across, down) {
    if (at === null) return nearest(this.times, (this.view.from + this.view.to) / 2);
    return clamp(at + across + 20 * down, 0, this.times.length - 1);
  }

  boxOf(at) {
    const { scale, height } = this.canvas;
    return this.times[at] < scale.from ? null : [scale.x(this.times[at]) - 2, 6, 4, height - 26];
  }

  describe(at) {
    const { curves, band, format } = this;
    return [
      this.canvas.scale.label(this.times[at]),
      ...curves.map(
        ({ label, values }) => values[at] !== null && `${label}: ${format(values[at])}`,
      ),
      band && band.low[at] !== null && `from ${format(band.low[at])} to ${format(band.high[at])}`,
    ];
  }

  elements() {
    return [this.canvas.element, this.legend, this.explorer.readout];
  }
}
