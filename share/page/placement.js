// Each node's CPUs and devices, and the ranks bound to them. Nodes that are alike share a drawing.

import { numberColour } from "./colours.js";
import { button, fill, h, hint, picker } from "./elements.js";
import { tooltip } from "./explorer.js";
import { clamp, count, groupBy, indexes, numberList, plural, rankList } from "./format.js";

const MOST_CPUS = 1 << 16;
const CPUS_PER_STRIP = 32;

function parseCpus(list) {
  const cpus = new Set();
  for (const [, first, last] of list.matchAll(/(\d+)(?:-(\d+))?/g)) {
    for (let cpu = +first; cpu <= Math.min(last ?? first, MOST_CPUS); cpu++) cpus.add(cpu);
  }
  return cpus;
}

export class Placement {
  constructor(data) {
    this.data = data;
    const byNode = ({ node }) => groupBy(indexes(node.length), (row) => node[row]);
    [this.ranksOn, this.gpusOn, this.nicsOn] = [data.ranks, data.gpus, data.nics].map(byNode);
    let next = 0;
    this.layouts = data.layouts.length.map((length) =>
      indexes(length / 3)
        .map(() => {
          const [number, core, numa] = data.layouts.cpus.slice(next, (next += 3));
          return { number, core, numa };
        })
        .sort((a, b) => a.numa - b.numa || a.core - b.core || a.number - b.number),
    );
  }

  likeness(node) {
    const { nodes, ranks, gpus } = this.data;
    const devices = this.gpusOn.get(node) ?? [];
    return JSON.stringify([
      nodes.layout[node],
      nodes.step_cpuset[node],
      devices.map((gpu) => gpus.numa[gpu]),
      (this.ranksOn.get(node) ?? []).map((rank) => [
        ranks.cpuset[rank],
        devices.indexOf(ranks.nearest_gpu[rank]),
      ]),
    ]);
  }

  // Bars under the CPUs. Bindings that overlap go on different lines.
  bindingBars(cpus, bindings) {
    const lines = [];
    return bindings.flatMap(({ ranks, cpuset, members, colour }) => {
      const columns = indexes(cpus.length).filter((column) => members.has(cpus[column].number));
      if (columns.length === 0) return [];
      let line = lines.findIndex((taken) => !columns.some((column) => taken.has(column)));
      if (line < 0) line = lines.push(new Set()) - 1;
      columns.forEach((column) => lines[line].add(column));
      const runs = groupBy(columns.entries(), ([index, column]) => column - index);
      return [...runs.values()].map((run) => {
        const style = {
          gridRow: line + 2,
          gridColumn: `${run[0][1] + 1} / span ${run.length}`,
          background: colour,
        };
        const roomy = run.length * 8 >= cpus.length;
        return tooltip(h(".bound", { style }, roomy ? rankList(ranks) : numberList(ranks)), () => [
          rankList(ranks),
          `CPUs ${cpuset}`,
          `Bound by: ${this.data.ranks.bound_by[ranks[0]] || "nothing"}`,
        ]);
      });
    });
  }

  devices(node, isHere) {
    const { gpus, nics, ranks } = this.data;
    return [
      (this.gpusOn.get(node) ?? []).map((gpu, number) => {
        const users = (this.ranksOn.get(node) ?? []).filter(
          (rank) => ranks.nearest_gpu[rank] === gpu,
        );
        const chip = h(
          "span.device",
          {},
          h("b", {}, `GPU ${number}`),
          users.length > 0 && ` ${rankList(users)}`,
          h("span.soft", {}, ` ${gpus.model[gpu]} ${gpus.pci[gpu]}`),
        );
        return isHere(gpus.numa[gpu]) && chip;
      }),
      (this.nicsOn.get(node) ?? []).map(
        (nic) => isHere(nics.numa[nic]) && h("span.device", {}, nics.device[nic]),
      ),
    ];
  }

  drawNode(node) {
    const { nodes, ranks } = this.data;
    const inStep = parseCpus(nodes.step_cpuset[node]);
    const bindings = [...groupBy(this.ranksOn.get(node) ?? [], (rank) => ranks.cpuset[rank])].map(
      ([cpuset, sharers], index) => ({
        cpuset,
        ranks: sharers,
        members: parseCpus(cpuset),
        colour: numberColour(index),
      }),
    );
    const domains = groupBy(this.layouts[nodes.layout[node]], (cpu) => cpu.numa);
    const drawCpu = ({ number, core }, column) => {
      const given = inStep.size === 0 || inStep.has(number);
      return tooltip(
        h(given ? ".cpu" : ".cpu.outside", { style: { gridColumn: column + 1 } }, `${number}`),
        () => [`CPU ${number}`, `Core ${core}`, !given && "Not given to the step"],
      );
    };
    const drawStrip = (cpus, columns) =>
      h(
        ".cpus",
        { style: { gridTemplateColumns: `repeat(${columns}, minmax(0, 1fr))` } },
        cpus.map(drawCpu),
        this.bindingBars(cpus, bindings),
      );
    return [
      h(
        ".domains",
        {},
        [...domains].map(([numa, cpus]) => {
          const columns = Math.ceil(cpus.length / Math.ceil(cpus.length / CPUS_PER_STRIP));
          const strips = groupBy(cpus.keys(), (index) => Math.floor(index / columns));
          return h(
            ".domain",
            { style: { flexBasis: `${20 + clamp(600, columns * 28, columns * 64)}px` } },
            h(".hint", {}, numa < 0 ? "CPUs" : `NUMA node ${numa}`),
            [...strips.values()].map((strip) =>
              drawStrip(
                strip.map((index) => cpus[index]),
                columns,
              ),
            ),
            this.devices(node, (home) => home === numa),
          );
        }),
      ),
      this.devices(node, (home) => !domains.has(home)),
      domains.size === 0 &&
        bindings.map((each) => hint(`${rankList(each.ranks)}: CPUs ${each.cpuset || "unknown"}`)),
    ];
  }

  card(alike) {
    const { hostname } = this.data.nodes;
    const [drawing, summary] = [h("div"), h("span.hint")];
    const show = (index) => {
      const ranks = this.ranksOn.get(alike[index]) ?? [];
      fill(drawing, this.drawNode(alike[index]));
      fill(
        summary,
        ranks.length > 0 ? rankList(ranks) : "no ranks",
        alike.length > 1 && ` · ${count(alike.length)} nodes are placed like this`,
      );
    };
    show(0);
    const title =
      alike.length > 1
        ? picker(
            "Node",
            alike.map((node) => hostname[node]),
            show,
          )
        : h("b", {}, hostname[alike[0]]);
    return h(".node", {}, h(".toolbar", {}, title, summary), drawing);
  }

  elements() {
    const nodes = indexes(this.data.nodes.hostname.length);
    const groups = [
      ...groupBy(nodes, (node) => (nodes.length > 4 ? this.likeness(node) : node)).values(),
    ];
    const list = h("div");
    const showMore = () => {
      list.append(...groups.splice(0, 6).map((alike) => this.card(alike)));
      more.textContent = `Show more of ${plural(groups.length, "other placement")}`;
      more.hidden = groups.length === 0;
    };
    const more = button("", showMore);
    showMore();
    return nodes.length > 0 && [list, more];
  }
}
