// The heat map of all ranks over the recorded time, which also steers the timeline.

import { address } from "./address.js";
import {
  Canvas,
  TimeScale,
  canvasOf,
  drawBox,
  drawPixels,
  drawText,
  gutter,
  hatching,
} from "./canvas.js";
import { rampColour, theme } from "./colours.js";
import { choices, fill, h, rampLegend } from "./elements.js";
import { Explorer } from "./explorer.js";
import { clamp, duration, indexes, rankSpan, roundStep } from "./format.js";
import { drawSelection, onDrag, selectPeriod } from "./view.js";

const heatLayers = (library) => [
  { key: "mpi", title: `Time in ${library}`, hue: 0, what: `in ${library}` },
  { key: "gpu", title: "GPU busy", hue: 125, what: "with GPU work running" },
  { key: "cuda", title: "Time in CUDA calls", hue: 270, what: "in CUDA calls" },
];

export class HeatMap {
  constructor(data, view) {
    Object.assign(this, data.heat, { view, ranks: data.ranks.node.length });
    this.rows = Math.ceil(this.ranks / this.ranksPerRow);
    this.layers = heatLayers(data.texts.all[data.run.library]).filter(
      ({ key }) => data.heat[key].length > 0,
    );
    this.layer = this.layers[0];
    this.mapHeight = this.rows <= 256 ? this.rows * clamp(Math.floor(200 / this.rows), 1, 16) : 256;
    // With more rows than pixels, averaging would hide the one rank that differs.
    this.rowsPerLine = Math.ceil(this.rows / this.mapHeight);
    this.lines = Math.ceil(this.rows / this.rowsPerLine);
    this.ramp = h(".legend.end");
    this.canvas = new Canvas(
      "Heat map of ranks over time",
      () => this.mapHeight + 22,
      (...args) => this.paint(...args),
    );
    this.explorer = new Explorer(this.canvas, this, {
      help:
        "Drag to zoom the timeline. Click, or use the arrow keys and Enter, to go to a rank." +
        (this.rowsPerLine > 1
          ? ` Each line is the most unusual of ${this.rowsPerLine * this.ranksPerRow} ranks.`
          : ""),
      opensOnClick: true,
      keys: view.keys(),
    });
    onDrag(this.canvas.element, (press) => selectPeriod(this.canvas, view, press));
    view.watch(() => this.canvas.invalidate());
  }

  // For each line of pixels, the row that is furthest from the mean of all rows.
  unusualRows(shares) {
    const { bins, rows } = this;
    const [sums, counts] = [new Float64Array(bins), new Float64Array(bins)];
    shares.forEach((share, cell) => {
      sums[cell % bins] += Math.max(share, 0);
      counts[cell % bins] += share >= 0;
    });
    const distances = new Float64Array(rows).fill(-1);
    shares.forEach((share, cell) => {
      const [row, bin] = [Math.floor(cell / bins), cell % bins];
      if (share >= 0)
        distances[row] = Math.max(distances[row], 0) + Math.abs(share - sums[bin] / counts[bin]);
    });
    return indexes(this.lines).map((line) => {
      const candidates = distances.subarray(line * this.rowsPerLine, (line + 1) * this.rowsPerLine);
      return line * this.rowsPerLine + candidates.indexOf(Math.max(...candidates));
    });
  }

  render() {
    const { bins, layer } = this;
    const shares = this[layer.key];
    const colours = indexes(101).map((share) => [...rampColour(layer.hue, share / 100), 255]);
    const image = new ImageData(bins, this.lines);
    this.shownRows = this.unusualRows(shares);
    this.shownRows.forEach((row, line) => {
      for (let bin = 0; bin < bins; bin++) {
        const share = shares[row * bins + bin];
        if (share >= 0) image.data.set(colours[share], 4 * (line * bins + bin));
      }
    });
    this.rendered = { layer, dark: theme.dark, pixels: canvasOf(image) };
    fill(
      this.ramp,
      rampLegend(layer.hue, "0%", "100%"),
      shares.includes(-1) && h("span", {}, "· hatched: not recorded"),
    );
  }

  paint(context, width) {
    const { mapHeight, view } = this;
    if (this.rendered?.layer !== this.layer || this.rendered.dark !== theme.dark) this.render();
    const scale = (this.canvas.scale = new TimeScale(
      { from: this.start, to: this.end },
      gutter(),
      width,
    ));
    const span = width - scale.left;
    drawBox(context, hatching(context), scale.left, 0, span, mapHeight);
    drawPixels(context, this.rendered.pixels, scale.left, 0, span, mapHeight);
    const perRank = mapHeight / this.ranks;
    const step = perRank >= 12 ? 1 : roundStep(22 / perRank);
    for (let rank = 0; rank < this.ranks; rank += step) {
      drawText(context, `rank ${rank}`, scale.left - 8, Math.max((rank + 0.5) * perRank, 6), {
        align: "right",
      });
      if (step === 1 && rank > 0) drawBox(context, theme.card, scale.left, rank * perRank, span, 1);
    }
    scale.drawLabels(context, mapHeight + 12);

    const [left, right] = [scale.clampedX(view.from), scale.clampedX(view.to)];
    if (right - left < span - 1) {
      context.globalAlpha = 0.55;
      drawBox(context, theme.card, scale.left, 0, left - scale.left, mapHeight);
      drawBox(context, theme.card, right, 0, width - right, mapHeight);
      Object.assign(context, { globalAlpha: 1, strokeStyle: theme.accent, lineWidth: 2 });
      context.strokeRect(left, 1, Math.max(right - left, 1), mapHeight - 2);
    }
    drawSelection(context, this.canvas, mapHeight);
  }

  itemAt(x, y) {
    const { scale } = this.canvas;
    if (x < scale.left || y >= this.mapHeight) return null;
    return this.cell((scale.time(x) - this.start) / this.binNs, (y / this.mapHeight) * this.lines);
  }

  cell(bin, line) {
    return {
      bin: clamp(Math.floor(bin), 0, this.bins - 1),
      line: clamp(Math.floor(line), 0, this.lines - 1),
    };
  }

  step(cell, across, down) {
    const stride = Math.ceil(this.bins / 100);
    return cell ? this.cell(cell.bin + across * stride, cell.line + down) : this.cell(0, 0);
  }

  boxOf({ bin, line }) {
    const height = this.mapHeight / this.lines;
    return [this.canvas.scale.x(this.start + bin * this.binNs), line * height, 3, height];
  }

  describe({ bin, line }) {
    const row = this.shownRows[line];
    const share = this[this.layer.key][row * this.bins + bin];
    const from = this.canvas.scale.label(this.start + bin * this.binNs);
    return [
      rankSpan(row * this.ranksPerRow, Math.min((row + 1) * this.ranksPerRow, this.ranks) - 1),
      share < 0 ? "Not recorded" : `${share}% of the time ${this.layer.what}`,
      h("span.soft", {}, `${duration(this.binNs)} from ${from}`),
    ];
  }

  open({ bin, line }) {
    const [time, half] = [this.start + bin * this.binNs, (this.view.to - this.view.from) / 2];
    const isZoomed = 2 * half < this.end - this.start;
    address.go({
      ...(isZoomed && this.view.fitted(time - half, time + half)),
      rank: this.shownRows[line] * this.ranksPerRow,
    });
  }

  elements() {
    const choose = (index) => {
      this.layer = this.layers[index];
      this.canvas.invalidate();
    };
    return (
      this.layer && [
        h(
          ".toolbar",
          {},
          choices(
            this.layers.map(({ title }) => title),
            choose,
          ),
          this.ramp,
        ),
        h(".overview", {}, this.canvas.element),
        this.explorer.readout,
      ]
    );
  }
}
