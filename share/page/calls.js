// The sampled call paths as a tree of functions, with the time of one rank beside its peers'.

// A function's lines are separate frames in the data, and one node here.
function joinFrames({ frames, texts }) {
  const nodes = [{ text: "all samples", role: "root", children: [], byText: new Map() }];
  const rows = [{ node: nodes[0], line: "" }];
  frames.parent.forEach((above, frame) => {
    const parent = rows[above].node;
    const [text, role, line] = ["text", "role", "line"].map((key) => texts.all[frames[key][frame]]);
    if (!parent.byText.has(text)) {
      nodes.push({ text, role, parent, children: [], byText: new Map() });
      parent.byText.set(text, nodes.at(-1));
      parent.children.push(nodes.at(-1));
    }
    const row = { node: parent.byText.get(text), line, above };
    // Time belongs to the innermost line of the program's own, or else to the innermost function.
    const outer = rows[above].place;
    const keepsOuter = outer && (role === "wait" || (role !== "own" && outer.node.role === "own"));
    rows.push(Object.assign(row, { place: keepsOuter ? outer : row }));
  });
  return { nodes, rows };
}

export function lineage(node) {
  const path = [];
  for (let at = node; at; at = at.parent) path.push(at);
  return path.reverse();
}

export class CallTree {
  constructor(data) {
    Object.assign(this, joinFrames(data), { samples: data.samples, phases: data.phases });
    [this.root] = this.nodes;
    this.sampledGroups = [...new Set(data.samples.row)];
    this.ranks = data.ranks.node.length;
  }

  isInPhase(phase, path) {
    for (let at = phase; at > 0; at = this.phases.parent[at - 1]) {
      if (this.phases.path[at - 1] === path) return true;
    }
    return path === "";
  }

  // Every time becomes a pair of means: of the rank, or of all if it is null; and of the others.
  sum(rank, phase, isCpuTime) {
    const { row, column, group, phases } = this.samples;
    const amounts = isCpuTime ? this.samples.first : this.samples.second;
    const wanted = [0, ...this.phases.path].map((_, at) => this.isInPhase(at, phase));
    // The last group may have fewer ranks than the rest.
    const ranksIn = (at) => Math.min(group, this.ranks - at * group);
    const chosen = rank === null ? -1 : Math.floor(rank / group);
    const others = this.sampledGroups.reduce((sum, at) => sum + (at !== chosen) * ranksIn(at), 0);
    const shares = rank === null ? [others, 1] : [ranksIn(chosen), others];
    const own = this.rows.map(() => [0, 0]);
    column.forEach((key, cell) => {
      const side = +(rank !== null && row[cell] !== chosen);
      if (wanted[key % phases])
        own[Math.floor(key / phases)][side] += amounts[cell] / shares[side];
    });

    const add = (sum, more) => [sum[0] + more[0], sum[1] + more[1]];
    const addTo = (map, key, more) => map.set(key, add(map.get(key) ?? [0, 0], more));
    for (const node of this.nodes)
      Object.assign(node, { self: [0, 0], total: [0, 0], lines: new Map() });
    this.places = new Map();
    this.rows.forEach(({ node, place }, at) => {
      if (own[at][0] + own[at][1] === 0) return;
      node.self = add(node.self, own[at]);
      const doing =
        node.role === "wait"
          ? node.text.slice(1, -1)
          : node.role === "communication"
            ? "communicating"
            : "running";
      if (place) addTo(this.places, JSON.stringify([place.node.text, place.line, doing]), own[at]);
      for (let frame = this.rows[at]; frame; frame = this.rows[frame.above]) {
        frame.node.total = add(frame.node.total, own[at]);
        if (frame.line) addTo(frame.node.lines, frame.line, own[at]);
      }
    });
    for (const node of this.nodes) {
      node.children.sort((a, b) => b.total[0] + b.total[1] - a.total[0] - a.total[1]);
    }
  }
}
