// Totals by name for the period that the timeline shows, on the chosen rank or on all.

import { address } from "./address.js";
import { titleOf } from "./colours.js";
import { chosenRank, fill, h, hint } from "./elements.js";
import { duration, moment, percent } from "./format.js";
import { countCell, linkCell, table, timeCell } from "./tables.js";

const RESTING_MS = 120;

function sumPeriod(slices, rows, { from, to }) {
  const [calls, times] = [0, 1].map(() => new Float64Array(slices.kinds.length + 1));
  let [share, isRun, isEstimate] = [1, false, false];
  const visit = (kind, number, busy) => {
    calls[kind + 1] += isRun ? number * share : number;
    times[kind + 1] += busy * share;
  };
  for (const row of rows) {
    for (let at = slices.firstEndingFrom(row, from); at < row.stop && slices.start[at] < to; at++) {
      const inside = Math.min(slices.end[at], to) - Math.max(slices.start[at], from);
      share = slices.duration[at] > 0 ? inside / slices.duration[at] : 1;
      isRun = slices.isRun(at);
      isEstimate ||= isRun && share < 1;
      if (share > 0) slices.eachPart(at, visit);
    }
  }
  const sums = new Map();
  calls.forEach((number, at) => {
    if (number === 0) return;
    const { category = "", path, brief } = slices.kinds[at - 1] ?? {};
    const key = `${category} ${path || brief}`;
    if (!sums.has(key)) sums.set(key, { name: path || brief, category, calls: 0, time: 0 });
    sums.get(key).calls += number;
    sums.get(key).time += times[at];
  });
  return { sums: [...sums.values()].sort((a, b) => b.time - a.time), isEstimate };
}

function totalsOf(slices, view, rank) {
  const rows = slices.rows.filter((row) => (rank === null ? row.rank >= 0 : row.rank === rank));
  const { sums, isEstimate } = sumPeriod(slices, rows, view);
  const span = view.to - view.from;
  const rankTime = span * new Set(rows.map((row) => row.rank)).size;
  const ends = [view.from, view.to].map((time) => moment(time, span / 1000, view.to));
  const cellsOf = ({ name, category, calls, time }) => [
    name === undefined ? "(other merged events)" : linkCell("name", name),
    titleOf(category),
    countCell(Math.round(calls)),
    timeCell(time),
    { text: percent(time / rankTime), value: time },
  ];
  return [
    h(
      "h3",
      {},
      `Totals of the ${duration(span)} from ${ends.join(" to ")}, `,
      rank === null ? "over all ranks" : `on rank ${rank}`,
    ),
    sums.length === 0
      ? hint("No event lies in this period.")
      : table(
          {
            alignment: "llrrr",
            titles: ["name", "kind", "calls", "time", "of the period"],
            rows: sums.map(cellsOf),
            barColumn: 3,
          },
          6,
        ),
    isEstimate && hint("Merged events at the period's ends are counted in proportion."),
  ];
}

export function periodTotals(slices, view, ranks) {
  const element = h(".totals");
  const update = () => {
    fill(element, totalsOf(slices, view, chosenRank(ranks)));
    element.ariaBusy = false;
  };
  let timer = null;
  // Summing in every frame of a drag would slow it down.
  address.watch(["from", "to", "rank"], () => {
    clearTimeout(timer);
    element.ariaBusy = true;
    timer = element.hasChildNodes() ? setTimeout(update, RESTING_MS) : update();
  });
  return element;
}
