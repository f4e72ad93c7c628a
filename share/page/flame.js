// The flame graph of sampled call paths, callers on top, by rank and phase.

const FRAME_HEIGHT = 18;

// Nodes numbered from 1, under a root of 0.
function buildTree({ name, parent }, names, rootText) {
  const nodes = [rootText, ...name.map((row) => names.text[row])].map((text) => ({
    text,
    children: [],
  }));
  parent.forEach((above, index) => {
    nodes[index + 1].parent = nodes[above];
    nodes[above].children.push(nodes[index + 1]);
  });
  return nodes;
}

function lineage(node) {
  const path = [];
  for (let at = node; at; at = at.parent) path.push(at);
  return path.reverse();
}

// Without room for all of a name, its class and function say the most.
function frameLabel(text, width) {
  return width > 7 * text.length ? text : text.replace(/^(\w+::)+(?=\w+::)/, "");
}

class FlameGraph {
  constructor({ frames, phases, samples, names, ranks }) {
    Object.assign(this, { samples, ranks: ranks.node.length, rank: null, search: "", boxes: [] });
    this.frames = buildTree(frames, names, "all samples");
    this.phases = buildTree(phases, names, "");
    [this.focus, this.phase] = [this.frames[0], this.phases[0]];
    this.note = h("span.hint");
    this.hottest = h("div");
    this.canvas = new Canvas(
      "Flame graph",
      (width) => this.layOut(width),
      (context) => this.paint(context),
    );
    tooltip(this.canvas.element, (x, y) => this.describe(this.frameAt(x, y)));
    this.canvas.element.onclick = (event) => {
      this.focus = this.frameAt(event.offsetX, event.offsetY) ?? this.focus;
      this.canvas.invalidate();
    };
    this.sum();
  }

  sum() {
    const { row, column, amount, group, phases } = this.samples;
    const wanted = this.phases.map((phase) => lineage(phase).includes(this.phase));
    const first = Math.floor(this.rank / group);
    for (const frame of this.frames) Object.assign(frame, { self: 0, total: 0 });
    column.forEach((key, cell) => {
      if (!wanted[key % phases] || (this.rank !== null && row[cell] !== first)) return;
      this.frames[Math.floor(key / phases)].self += amount[cell];
    });
    const byName = new Map();
    for (const frame of this.frames.filter(({ self }) => self > 0)) {
      for (let at = frame; at; at = at.parent) at.total += frame.self;
      if (frame.parent) byName.set(frame.text, (byName.get(frame.text) ?? 0) + frame.self);
    }
    if (this.focus.total === 0) [this.focus] = this.frames;

    const { total } = this.frames[0];
    const who =
      this.rank === null
        ? "all ranks"
        : rankSpan(first * group, Math.min((first + 1) * group, this.ranks) - 1);
    this.note.textContent = `${total > 0 ? `${duration(total)} of CPU time` : "No samples"} on ${who}`;
    const functions = [...byName].sort((a, b) => b[1] - a[1]);
    fill(
      this.hottest,
      total > 0 &&
        table(
          [
            ["Function", ([text]) => text],
            ["Own time", ([, time]) => time, duration],
            ["Share", ([, time]) => time / total, percent],
            ["", ([, time]) => time / functions[0][1], (share) => bar(share)],
          ],
          functions,
          6,
        ),
    );
    this.canvas.invalidate();
  }

  // Gives the height.
  layOut(width) {
    this.boxes = lineage(this.focus).map((frame, depth) => ({ frame, depth, x: 0, width }));
    for (let next = this.boxes.length - 1; next < this.boxes.length; next++) {
      let { x } = this.boxes[next];
      const { frame, depth } = this.boxes[next];
      for (const child of frame.children.sort((a, b) => b.total - a.total)) {
        const span = (child.total / this.focus.total) * width;
        if (!(span >= 0.5)) break;
        child.inMpi = frame.inMpi || /^p?mpi_/i.test(child.text);
        this.boxes.push({ frame: child, depth: depth + 1, x, width: span });
        x += span;
      }
    }
    return (this.boxes.at(-1).depth + 1) * FRAME_HEIGHT;
  }

  colourOf({ text, parent, inMpi }) {
    const faint = hsl(220, 0.08, 0.8);
    if (this.search) return text.toLowerCase().includes(this.search) ? hsl(300, 0.7, 0.74) : faint;
    if (!parent) return faint;
    return inMpi
      ? hsl(356, 0.8, 0.72 + 0.08 * scatter(text))
      : hsl(22 + 28 * scatter(text), 0.88, 0.68);
  }

  paint(context) {
    const focusDepth = lineage(this.focus).length - 1;
    for (const { frame, depth, x, width } of this.boxes) {
      const y = depth * FRAME_HEIGHT;
      context.globalAlpha = depth < focusDepth ? 0.55 : 1;
      drawBox(context, css(this.colourOf(frame)), x, y, Math.max(width - 1, 0.5), FRAME_HEIGHT - 1);
      context.globalAlpha = 1;
      if (width > 26)
        drawText(context, frameLabel(frame.text, width), x + 4, y + FRAME_HEIGHT / 2, {
          colour: "#14181f",
          room: width - 8,
        });
    }
  }

  frameAt(x, y) {
    const depth = Math.floor(y / FRAME_HEIGHT);
    return this.boxes.find((box) => box.depth === depth && x >= box.x && x < box.x + box.width)
      ?.frame;
  }

  describe(frame) {
    const part = (time) => `${duration(time)} (${percent(time / this.frames[0].total || 0)})`;
    return frame && [frame.text, `With callees: ${part(frame.total)}`, `Own: ${part(frame.self)}`];
  }

  elements() {
    const pathOf = (phase) =>
      lineage(phase)
        .slice(1)
        .map(({ text }) => text)
        .join("/");
    const phases = [...this.phases].sort((a, b) => pathOf(a).localeCompare(pathOf(b)));
    return [
      h(
        ".toolbar",
        {},
        rankBox("All ranks", this.ranks, (rank) => {
          this.rank = rank;
          this.sum();
        }),
        phases.length > 1 &&
          picker(
            "Phase",
            phases.map((phase) => pathOf(phase) || "All phases"),
            (index) => {
              this.phase = phases[index];
              this.sum();
            },
          ),
        searchBox("Highlight a function", (text) => {
          this.search = text;
          this.canvas.invalidate();
        }),
        this.note,
        h("span.hint.end", {}, "Click a function to zoom, or the top row to go back"),
      ),
      h(".flame", {}, this.canvas.element),
      h("h3", {}, "Hottest functions"),
      this.hottest,
    ];
  }
}
