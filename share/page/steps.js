// Each rank's step time over the run.

import { address } from "./address.js";
import { addressChoices, chosenRank, goTo, h, hint, rankBox } from "./elements.js";
import { duration, groupBy, indexes, nearest } from "./format.js";
import { MOST_CURVES, Plot } from "./plot.js";

// Ranks begin a step at slightly different times, so each goes by the nearest of `times`.
function onGrid(times, steps, starts, values) {
  const grid = times.map(() => null);
  for (const step of steps) {
    const at = nearest(times, starts[step]);
    grid[at] = Math.max(grid[at], values[step]);
  }
  return grid;
}

// Of many ranks: their median and range, and the chosen rank or else the one with the most.
function crowdCurves(times, curves, chosen) {
  const across = times.map((_, at) =>
    Float64Array.from(
      curves.map(({ values }) => values[at]).filter((value) => value !== null),
    ).sort(),
  );
  const sum = ({ values }) => values.reduce((total, value) => total + value, 0);
  const most = curves.reduce((a, b) => (sum(b) > sum(a) ? b : a));
  const shown = curves.find(({ rank }) => rank === chosen) ?? {
    ...most,
    label: `${most.label}, which has the most`,
  };
  const quantile = (share) => across.map((all) => all[Math.round(share * (all.length - 1))]);
  return [
    [{ label: "median rank", values: quantile(0.5) }, shown],
    { low: quantile(0), high: quantile(1), label: "range over ranks" },
  ];
}

export function stepTimes({ steps, texts, ranks, run }, view) {
  if (steps.rank.length === 0) return null;
  const byRank = [...groupBy(indexes(steps.rank.length), (step) => steps.rank[step])];
  const fullest = byRank.reduce((a, b) => (b[1].length > a[1].length ? b : a))[1];
  const times = fullest.map((step) => steps.start[step]);
  const open = (at) => {
    const period = view.around(times[at], times[at] + steps.duration[fullest[at]], 1);
    goTo("timeline", { ...period, event: null });
  };
  const plot = new Plot("Step time", view, {
    height: 220,
    format: duration,
    help: "A click or the arrow keys read a step; a double-click or Enter shows it in the timeline.",
    onOpen: open,
  });
  plot.canvas.element.ondblclick = () => plot.explorer.openSelected();
  address.watch(["rank", "steps"], () => {
    const measure = address.text("steps") === "whole" ? steps.duration : steps.work;
    const curves = byRank.map(([rank, own]) => ({
      rank,
      label: `rank ${rank}`,
      values: onGrid(times, own, steps.start, measure),
    }));
    if (curves.length <= MOST_CURVES) plot.show(times, curves);
    else plot.show(times, ...crowdCurves(times, curves, chosenRank(ranks.node.length)));
  });
  return [
    h(
      ".toolbar",
      {},
      h("b", {}, `Each “${texts.all[steps.path]}”, by rank`),
      addressChoices("steps", [[`Outside ${texts.all[run.library]}`], ["Whole step", "whole"]]),
      byRank.length > MOST_CURVES && rankBox("Show rank", ranks.node.length),
    ),
    plot.elements(),
    steps.periodNs > 0 &&
      hint(`Each point is a rank's longest step in ${duration(steps.periodNs)}.`),
  ];
}
