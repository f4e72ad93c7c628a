// Flame graphs, callers on top. A chosen rank's stands beside that of its peers, at the same scale.

import { address } from "./address.js";
import { CallTree, lineage } from "./calls.js";
import { Canvas, drawBox, drawText } from "./canvas.js";
import { DARK_INK, css, hsl, scatter } from "./colours.js";
import {
  addressChoices,
  chosenRank,
  fill,
  h,
  hint,
  legend,
  picker,
  rankBox,
  searchBox,
} from "./elements.js";
import { Explorer } from "./explorer.js";
import { duration, percent, rankSpan } from "./format.js";
import { linkCell, table, timeCell } from "./tables.js";

const FRAME_HEIGHT = 18;
// A frame is marked if the rank spends this share of all its time there, beyond its peers.
const NOTABLE_EXCESS = 0.1;
const FRAME_ROLES = new Map([
  ["own", ["your code", 34, 0.9, 0.68]],
  ["library", ["libraries", 70, 0.3, 0.74]],
  ["communication", ["MPI or gloo", 356, 0.8, 0.76]],
  ["wait", ["[not running]", 210, 0.7, 0.76]],
]);

function frameColour(role, text) {
  const [, hue, saturation, lightness] = FRAME_ROLES.get(role) ?? ["", 220, 0.08, 0.8];
  return css(hsl(hue + 12 * (scatter(text) - 0.5), saturation, lightness));
}

const linesOf = (node, side) =>
  [...node.lines].filter(([, time]) => time[side] > 0).sort((a, b) => b[1][side] - a[1][side]);

// One side of the comparison: 0 is the rank, and 1 its peers.
class Flame {
  constructor(owner, side) {
    Object.assign(this, { owner, side, boxes: [], title: h("h3") });
    this.canvas = new Canvas(
      "Flame graph",
      (width) => this.layOut(width),
      (context) => this.paint(context),
    );
    this.explorer = new Explorer(this.canvas, this, {
      help: "A click, or the arrow keys and Enter, zoom to a function. The top row zooms out.",
      opensOnClick: true,
    });
    this.scroller = h(".flame", { tabIndex: -1 }, this.canvas.element);
    this.element = h("div", {}, this.title, this.scroller, this.explorer.readout);
  }

  // Gives the height.
  layOut(width) {
    const { focus } = this.owner;
    const perNs = width / Math.max(...focus.total);
    const whole = focus.total[this.side] * perNs || 0;
    this.boxes = lineage(focus).map((node, depth) => ({ node, depth, x: 0, width: whole }));
    for (let next = this.boxes.length - 1; next < this.boxes.length; next++) {
      let { x } = this.boxes[next];
      const { node, depth } = this.boxes[next];
      for (const child of node.children) {
        const span = child.total[this.side] * perNs;
        if (span >= 0.5) this.boxes.push({ node: child, depth: depth + 1, x, width: span });
        x += span;
      }
    }
    // A deep sliver would make the graph tall and say nothing. Zooming shows it.
    const deepest = this.boxes.findLast((box) => box.width >= 6)?.depth ?? 0;
    this.boxes = this.boxes.filter((box) => box.depth <= deepest);
    return (deepest + 1) * FRAME_HEIGHT;
  }

  // Without room for all of a name, its class and function say the most.
  labelOf(node, width) {
    const { tree, rank } = this.owner;
    const excess = node.total[0] - node.total[1];
    const isNotable =
      rank !== null && this.side === 0 && excess > NOTABLE_EXCESS * tree.root.total[0];
    const text =
      width > 7 * node.text.length ? node.text : node.text.replace(/^(\w+::)+(?=\w+::)/, "");
    const [line] = linesOf(node, this.side)[0] ?? [];
    return [isNotable && `+${duration(excess)}`, text, line && `(${line})`]
      .filter(Boolean)
      .join(" ");
  }

  paint(context) {
    const focusDepth = lineage(this.owner.focus).length - 1;
    const wanted = address.text("function").toLowerCase();
    for (const { node, depth, x, width } of this.boxes) {
      const y = depth * FRAME_HEIGHT;
      const isFound = wanted !== "" && node.text.toLowerCase().includes(wanted);
      const isFaint = depth < focusDepth || (wanted !== "" && !isFound);
      const span = Math.max(width - 1, isFound ? 3 : 0.5);
      drawBox(
        context,
        frameColour(isFaint ? "root" : node.role, node.text),
        x,
        y,
        span,
        FRAME_HEIGHT - 1,
      );
      if (isFound) drawBox(context, DARK_INK, x, y + FRAME_HEIGHT - 4, span, 3);
      if (width < 26) continue;
      const options = { colour: DARK_INK, room: width - 8 };
      drawText(context, this.labelOf(node, width), x + 4, y + FRAME_HEIGHT / 2 - 1, options);
    }
  }

  itemAt(x, y) {
    const depth = Math.floor(y / FRAME_HEIGHT);
    return (
      this.boxes.find((box) => box.depth === depth && x >= box.x && x < box.x + box.width)?.node ??
      null
    );
  }

  step(node, across, down) {
    const at = this.boxes.findIndex((box) => box.node === node);
    if (at < 0) return this.owner.focus;
    if (down < 0) return node.parent;
    if (down > 0) return this.boxes.find((box) => box.node.parent === node)?.node;
    const neighbour = this.boxes[at + across];
    return neighbour?.depth === this.boxes[at].depth ? neighbour.node : node;
  }

  onSelect(node) {
    const box = node && this.boxOf(node);
    const { scrollTop, clientHeight } = this.scroller;
    if (box)
      this.scroller.scrollTop = Math.max(
        Math.min(scrollTop, box[1]),
        box[1] + FRAME_HEIGHT - clientHeight,
      );
  }

  boxOf(node) {
    const box = this.boxes.find((each) => each.node === node);
    return box && [box.x + 1, box.depth * FRAME_HEIGHT + 1, box.width - 2, FRAME_HEIGHT - 2];
  }

  describe(node) {
    const { side, owner } = this;
    const part = (times) =>
      `${duration(times[side])} (${percent(times[side] / owner.tree.root.total[side] || 0)})`;
    return [
      node.text,
      `With callees: ${part(node.total)}`,
      `Own: ${part(node.self)}`,
      owner.rank !== null &&
        side === 0 &&
        `The other ranks, with callees: ${duration(node.total[1])}`,
      ...linesOf(node, side)
        .slice(0, 4)
        .map(([line, times]) => `${line}: ${part(times)}`),
    ];
  }

  open(node) {
    this.owner.focus = node;
    this.owner.redraw();
  }
}

export class CallPaths {
  constructor(data) {
    Object.assign(this, {
      tree: new CallTree(data),
      ranks: data.ranks.node.length,
      places: h("div"),
    });
    this.focus = this.tree.root;
    this.tree.sum(null, "", false);
    this.namesWithWallTime = new Set(
      this.tree.nodes.filter(({ total }) => total[0] > 0).map(({ text }) => text),
    );
    this.flames = [new Flame(this, 0), new Flame(this, 1)];
    const paths = ["", ...new Set([...data.phases.path].sort())];
    this.phases = picker(
      "Phase",
      paths.map((path) => path || "All phases"),
      (index) => address.go({ phase: paths[index] }),
    );
    this.phases.hidden = paths.length === 1;
    address.watch(["rank", "phase", "clock"], () => {
      this.phases.selectedIndex = Math.max(paths.indexOf(address.text("phase")), 0);
      this.update(paths[this.phases.selectedIndex]);
    });
    address.watch(["function"], () => this.redraw());
  }

  redraw() {
    for (const flame of this.flames) flame.canvas.invalidate();
  }

  update(phase) {
    const { tree, flames } = this;
    const isCpuTime = address.text("clock") === "cpu";
    const rank = (this.rank = chosenRank(this.ranks));
    tree.sum(rank, phase, isCpuTime);
    if (this.focus.total[0] === 0) this.focus = tree.root;
    const { group } = tree.samples;
    const first = Math.floor(rank / group) * group;
    const who =
      rank === null
        ? "All ranks"
        : `R${rankSpan(first, Math.min(first + group, this.ranks) - 1).slice(1)}`;
    const clock = isCpuTime ? "CPU time" : "wall time";
    [who, "The other ranks"].forEach((title, side) => {
      const time = tree.root.total[side];
      const each = title.startsWith("Rank ") ? "" : " each";
      fill(
        flames[side].title,
        `${title}: `,
        time > 0 ? `${duration(time)} of ${clock}${each}` : "no samples",
      );
      flames[side].explorer.select(null);
    });
    const compares = rank !== null && tree.root.total[1] > 0;
    flames[1].element.hidden = !compares;
    // A rank that does not exist has its error beside the box, and no figures.
    const isWrong = rank === null && address.text("rank") !== "";
    flames[0].element.hidden = this.places.hidden = isWrong;
    fill(this.places, this.placesTable(compares && who.toLowerCase()));
  }

  placesTable(compared) {
    const rows = [...this.tree.places]
      .map(([key, [own, others]]) => ({ place: JSON.parse(key), own, others }))
      .filter(({ own, others }) => own > others)
      .sort((a, b) => b.own - b.others - (a.own - a.others))
      .map(({ place: [name, line, doing], own, others }) => [
        linkCell("function", name),
        line,
        doing,
        ...(compared ? [own, others, own - others] : [own]).map(timeCell),
      ]);
    const titles = [
      "function",
      "at",
      "doing",
      ...(compared ? [compared, "the others", "longer by"] : ["time"]),
    ];
    return (
      rows.length > 0 && [
        h(
          "h3",
          {},
          compared ? `Lines that take longer on ${compared}` : "Lines that take the longest",
        ),
        table({ alignment: "lllrrr", titles, rows, barColumn: titles.length - 1 }, 6),
      ]
    );
  }

  // The changes to the address that show a function, on a rank or on all.
  toFunction(signature, rank = null) {
    // Frames are named without their parameters.
    const name = this.tree.nodes
      .map((node) => node.text)
      .filter((text) => signature === text || signature.includes(`${text}(`))
      .reduce((a, b) => (b.length > a.length ? b : a), "");
    this.focus = this.tree.root;
    const clock = name === "" || this.namesWithWallTime.has(name) ? null : "cpu";
    return { function: name || signature, rank, phase: null, clock };
  }

  elements() {
    return [
      h(
        ".toolbar",
        {},
        rankBox("Compare rank", this.ranks),
        this.phases,
        addressChoices("clock", [["Wall time"], ["CPU time", "cpu"]]),
        searchBox("Mark a function", "function"),
      ),
      h(
        ".columns",
        {},
        this.flames.map((flame) => flame.element),
      ),
      legend([...FRAME_ROLES].map(([role, [label]]) => [label, frameColour(role, "")])),
      hint(
        "Wall time is that of main threads, and of a DataLoader's workers while they fetch. " +
          "CPU time is that of all threads. Both come from samples, so small differences are noise.",
      ),
      this.places,
    ];
  }
}
