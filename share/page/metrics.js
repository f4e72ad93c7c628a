// One plot per metric.

import { h, hint } from "./elements.js";
import { count, digits, duration, indexes, percent, size } from "./format.js";
import { Plot } from "./plot.js";

const FEW_SAMPLES = 4;

// A counter arrives as its increase per second.
function metricFormat(unit, isRate) {
  const suffix = isRate ? "/s" : "";
  if (unit === "bytes") return (value) => size(value) + suffix;
  if (unit === "ns") return isRate ? (value) => percent(value / 1e9) : duration;
  if (unit === (isRate ? "joules" : "watts")) return (value) => `${digits(value)} W`;
  if (unit === "percent") return (value) => `${digits(value)}%${suffix}`;
  const short = unit.length <= 4 && unit !== "" ? ` ${unit}` : "";
  return (value) => (value >= 1e6 ? `${digits(value / 1e6)}M` : digits(value)) + short + suffix;
}

function metricPlot(plots, { index, name, curves }, view) {
  const [unit, isRate] = [plots.unit[index], plots.isRate[index]];
  const times = indexes(plots.bins).map((bin) => (bin + 0.5) * plots.binNs);
  const plot = new Plot(name, view, {
    height: 140,
    format: metricFormat(unit, isRate),
    unit,
    help: "",
    onOpen: (bin) => view.zoom(0.25, times[bin]),
  });
  plot.canvas.element.ondblclick = () => view.reset();
  if (plots.isBanded[index]) {
    const [high, mean, low] = curves.map(({ values }) => values);
    const band = { low, high, label: `range; peak on ${plots.peak[index]}` };
    plot.show(times, [{ label: `mean of ${count(plots.series[index])}`, values: mean }], band);
  } else {
    plot.show(times, curves);
  }
  const detail = isRate ? (unit === "ns" ? "share of elapsed time" : "per second") : unit;
  return h(
    "div",
    {},
    h("h3", {}, name, " ", h("span.hint", {}, detail)),
    plot.elements(),
    plots.samples[index] < FEW_SAMPLES &&
      hint("The run was too short for the sampling interval to show this metric's course."),
  );
}

export function metricPlots({ plots, curves }, view) {
  let next = 0;
  const all = plots.lines
    .map((lines, index) => ({
      index,
      name: plots.name[index],
      curves: indexes(lines).map(() => ({
        label: curves.label[next],
        values: curves.values.slice(next * plots.bins, ++next * plots.bins),
      })),
    }))
    .sort((a, b) => a.name.localeCompare(b.name));
  if (all.length === 0) return null;
  const moves = (plot) => plot.curves.some(({ values }) => values.some(Boolean));
  const flat = all.filter((plot) => !moves(plot)).map((plot) => plot.name);
  return [
    hint(
      "The plots follow the timeline. Drag to zoom, and double-click to reset. A click or the arrow keys read a value.",
    ),
    h(
      ".plots",
      {},
      all.filter(moves).map((plot) => metricPlot(plots, plot, view)),
    ),
    flat.length > 0 &&
      hint(
        `These have no course to plot, and the table has any total that is not zero: ${flat.join(", ")}.`,
      ),
    plots.leftOut > 0 && hint(`The profile holds ${count(plots.leftOut)} more.`),
  ];
}
