// Bars for what the terminal gives only as extremes: each thread's work, and each rank's I/O.

import { h } from "./elements.js";
import { size } from "./format.js";
import { countCell, table, timeCell } from "./tables.js";

const MOST_REGIONS_SHOWN = 4;

export function workByThread(openmp) {
  const regions = (openmp?.regions ?? []).filter((region) => region.work_by_thread_ns.length > 0);
  const draw = (region) =>
    h(
      "div",
      {},
      h(
        "h3",
        {},
        `Work by thread in ${region.function}`,
        region.line > 0 && `, line ${region.line}`,
      ),
      table({
        alignment: "rr",
        titles: ["thread", "work"],
        rows: region.work_by_thread_ns.map((work, thread) => [countCell(thread), timeCell(work)]),
        barColumn: 1,
      }),
    );
  return regions.length > 0 && h(".columns", {}, regions.slice(0, MOST_REGIONS_SHOWN).map(draw));
}

export function filesByRank(io) {
  const sizeCell = (value) => (value > 0 ? { text: size(value), value } : "");
  const rows = io.ranks
    .map(({ time_ns, read_bytes, written_bytes }, rank) => [
      { text: `${rank}`, value: rank, link: "rank", target: `${rank}` },
      sizeCell(read_bytes),
      sizeCell(written_bytes),
      timeCell(time_ns),
    ])
    .sort((a, b) => b[3].value - a[3].value);
  return [
    h("h3", {}, "File I/O by rank"),
    table({ alignment: "rrrr", titles: ["rank", "read", "written", "time"], rows, barColumn: 3 }),
  ];
}
