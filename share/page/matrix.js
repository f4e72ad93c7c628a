// The communication matrix. Many ranks are shown in blocks, which open when clicked.

import { Canvas, drawBox, drawText } from "./canvas.js";
import { DARK_INK, css, rampColour, theme } from "./colours.js";
import { button, choices, fill, h, rampLegend } from "./elements.js";
import { Explorer } from "./explorer.js";
import { count, largest, plural, rankSpan, size } from "./format.js";

const MATRIX_SIDE = 128;
const MATRIX_HUE = 228;
const MATRIX_MARGIN = 46;

export class Matrix {
  constructor({ traffic, ranks }) {
    Object.assign(this, { traffic, nodeOf: ranks.node, ranks: ranks.node.length, measure: 0 });
    this.ramp = h(".legend");
    this.back = button("All ranks", () => this.show(0, 0, this.ranks));
    this.note = h("span.hint");
    this.canvas = new Canvas(
      "Communication matrix",
      (width) => width,
      (...args) => this.paint(...args),
    );
    this.explorer = new Explorer(this.canvas, this, {
      help: "Click a pair, or use the arrow keys.",
      opensOnClick: true,
    });
    this.show(0, 0, this.ranks);
  }

  // Sums `span` senders from `source` against as many receivers from `dest`.
  show(source, dest, span) {
    const { row, column, first: bytes, second: messages, group } = this.traffic;
    const block = Math.max(2 ** Math.ceil(Math.log2(span / MATRIX_SIDE)), group);
    const side = Math.ceil(span / block);
    const sums = [new Float64Array(side * side), new Float64Array(side * side)];
    row.forEach((sender, cell) => {
      const y = Math.floor((sender * group - source) / block);
      const x = Math.floor((column[cell] * group - dest) / block);
      if (Math.min(x, y) < 0 || Math.max(x, y) >= side) return;
      sums[0][y * side + x] += bytes[cell];
      sums[1][y * side + x] += messages[cell];
    });
    Object.assign(this, { source, dest, span, block, side, sums });
    this.explorer.select(null);
    this.back.hidden = span >= this.ranks;
    this.note.textContent =
      block > 1
        ? `Blocks of ${block} ranks${block > group ? ": a click or Enter opens one" : ""}`
        : "";
    this.canvas.invalidate();
  }

  open(cell) {
    if (this.block === this.traffic.group) return;
    const span = Math.max(this.block * 8, this.traffic.group * 32);
    const limit = Math.ceil(this.ranks / this.block) * this.block - span;
    this.show(
      ...[cell.source, cell.dest].map((rank) => Math.max(Math.min(rank - span / 2, limit), 0)),
      span,
    );
  }

  get pitch() {
    return (this.canvas.width - MATRIX_MARGIN) / this.side;
  }

  itemAt(x, y) {
    return this.cell(...[y, x].map((at) => Math.floor((at - MATRIX_MARGIN) / this.pitch)));
  }

  step(cell, across, down) {
    return cell ? this.cell(cell.row + down, cell.column + across) : this.cell(0, 0);
  }

  boxOf({ row, column }) {
    const { pitch } = this;
    return [MATRIX_MARGIN + column * pitch, MATRIX_MARGIN + row * pitch, pitch, pitch];
  }

  cell(row, column) {
    if (Math.min(row, column) < 0 || Math.max(row, column) >= this.side) return null;
    const [source, dest] = [this.source + row * this.block, this.dest + column * this.block];
    return Math.max(source, dest) < this.ranks ? { source, dest, row, column } : null;
  }

  describe(cell) {
    const who = (first) => rankSpan(first, Math.min(first + this.block, this.ranks) - 1);
    const [bytes, messages] = this.sums.map((sums) => sums[cell.row * this.side + cell.column]);
    return [
      `${who(cell.source)} → ${who(cell.dest)}`,
      messages > 0 ? `${size(bytes)} in ${plural(messages, "message")}` : "No messages",
    ];
  }

  paint(context, width) {
    const { side, block, pitch } = this;
    const values = this.sums[this.measure];
    const format = [size, count][this.measure];
    const most = largest(values);
    const least = values.reduce((low, value) => (value > 0 ? Math.min(low, value) : low), most);
    const logarithmic = most > 100 * least;
    const shareOf = (value) =>
      logarithmic ? Math.log(value / least) / Math.log(most / least) : value / most;
    const edge = (index) => Math.round(MATRIX_MARGIN + index * pitch);
    const seam = pitch >= 12 ? 1 : 0;
    drawBox(context, theme.well, MATRIX_MARGIN, MATRIX_MARGIN, width, width);
    values.forEach((value, index) => {
      if (value === 0) return;
      const [x, y, share] = [index % side, Math.floor(index / side), 0.15 + 0.85 * shareOf(value)];
      drawBox(
        context,
        css(rampColour(MATRIX_HUE, share)),
        edge(x),
        edge(y),
        edge(x + 1) - edge(x) - seam,
        edge(y + 1) - edge(y) - seam,
      );
      if (pitch < 60) return;
      drawText(context, format(value), edge(x + 0.5), edge(y + 0.5), {
        align: "center",
        colour: share > 0.65 === theme.dark ? DARK_INK : "#fff",
      });
    });

    const step = 2 ** Math.max(Math.ceil(Math.log2(36 / pitch)), 0);
    const opensNode = (rank) =>
      block === 1 && pitch >= 6 && this.nodeOf[rank] !== this.nodeOf[rank - 1];
    for (let index = 0; index < side; index++) {
      const [source, dest] = [this.source + index * block, this.dest + index * block];
      if (index > 0 && opensNode(source))
        drawBox(context, `${theme.soft}66`, MATRIX_MARGIN, edge(index) - 1, width, 1);
      if (index > 0 && opensNode(dest))
        drawBox(context, `${theme.soft}66`, edge(index) - 1, MATRIX_MARGIN, 1, width);
      if (index % step !== 0) continue;
      drawText(context, `${source}`, MATRIX_MARGIN - 5, edge(index + 0.5), { align: "right" });
      drawText(context, `${dest}`, edge(index + 0.5), MATRIX_MARGIN - 10, { align: "center" });
    }
    drawText(context, "to rank", edge(side / 2), 14, { align: "center", colour: theme.ink });
    context.rotate(-Math.PI / 2);
    drawText(context, "from rank", -edge(side / 2), 6, { align: "center", colour: theme.ink });
    fill(
      this.ramp,
      rampLegend(MATRIX_HUE, format(logarithmic ? least : 0), format(most)),
      logarithmic && h("span", {}, "(logarithmic)"),
    );
  }

  element() {
    const choose = (measure) => {
      this.measure = measure;
      this.canvas.invalidate();
    };
    return h(
      "div",
      {},
      h(".toolbar", {}, choices(["Bytes", "Messages"], choose), this.ramp, this.note, this.back),
      h(".matrix", {}, this.canvas.element),
      this.explorer.readout,
    );
  }
}
