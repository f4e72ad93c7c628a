// One plot per metric, over the period that the timeline shows.

const LINE_COLOURS = [
  "#3b7ddd",
  "#ee8a2b",
  "#2fa66a",
  "#dd4b54",
  "#9467d6",
  "#1fb0c0",
  "#d667b0",
  "#9a9a2e",
];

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

function metricPlot({ plots }, index, curves, view) {
  const { binNs } = plots;
  const [unit, isRate, isBanded] = [plots.unit[index], plots.isRate[index], plots.isBanded[index]];
  const format = metricFormat(unit, isRate);
  const colourOf = (line) =>
    isBanded ? LINE_COLOURS[0] + (line === 1 ? "" : "55") : LINE_COLOURS[line];
  const values = curves.flatMap((curve) => curve.values);
  const round = (value) => {
    const step =
      unit === "bytes" ? 2 ** Math.ceil(Math.log2(value / 4)) : 2 * roundStep(value / 10);
    return Math.ceil(value / step) * step;
  };
  const [highest, deepest] = [largest(values), largest(values.map((value) => -value))];
  const [low, high] = [deepest && -round(deepest), highest ? round(highest) : +!deepest];

  const canvas = new Canvas(
    plots.name[index],
    () => 140,
    (context, width, height) => {
      const scale = (canvas.scale = new TimeScale(view, 74, width));
      const y = (value) => 8 + ((high - value) / (high - low)) * (height - 30);
      for (const value of highest || deepest ? [low, (low + high) / 2, high] : [0]) {
        drawBox(context, theme.line, scale.left, Math.round(y(value)), width, 1);
        drawText(context, format(value), scale.left - 6, y(value), { align: "right" });
      }
      scale.drawLabels(context, height - 10);
      drawSelection(context, canvas, height - 20);
      context.rect(scale.left, 0, width, height);
      context.clip();
      const points = ({ values: bins }) =>
        bins.flatMap((value, bin) =>
          value === null ? [] : [[scale.x((bin + 0.5) * binNs), y(value)]],
        );
      const trace = (path) => {
        context.beginPath();
        path.forEach((point) => context.lineTo(...point));
        if (path.length === 1) context.arc(...path[0], 1.5, 0, 7);
      };
      if (isBanded) {
        trace([...points(curves[0]), ...points(curves[2]).reverse()]);
        context.fillStyle = colourOf(0);
        context.fill();
      }
      Object.assign(context, { lineWidth: 1.5, lineJoin: "round" });
      curves.forEach((curve, line) => {
        if (isBanded && line !== 1) return;
        trace(points(curve));
        context.strokeStyle = colourOf(line);
        context.stroke();
      });
    },
  );
  view.listeners.push(() => canvas.invalidate());
  onDrag(canvas.element, (press) => selectPeriod(canvas, view, press));
  canvas.element.ondblclick = () => view.reset();
  tooltip(canvas.element, (x) => {
    const time = canvas.scale.time(x);
    const lines = curves.map(({ label, values: bins }, line) => {
      const value = bins[Math.floor(time / binNs)];
      return value != null && [swatch(colourOf(line)), `${label}: ${format(value)}`];
    });
    return x >= canvas.scale.left && lines.some(Boolean)
      ? [canvas.scale.label(time), ...lines]
      : null;
  });

  const entries = isBanded
    ? [
        [`mean of ${count(plots.series[index])}`, colourOf(1)],
        [`range; peak on ${plots.peak[index]}`, colourOf(0)],
      ]
    : curves.map(({ label }, line) => [label, colourOf(line)]);
  const detail = isRate ? (unit === "ns" ? "share of elapsed time" : "per second") : unit;
  return h(
    "div",
    {},
    h("h3", {}, plots.name[index], " ", h("span.hint", { style: { fontWeight: 400 } }, detail)),
    canvas.element,
    legend(entries),
  );
}

function metricsSection(data, view) {
  const { plots, curves } = data;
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
    hint("The plots follow the timeline. Drag to zoom, double-click to reset."),
    h(
      ".plots",
      {},
      all.filter(moves).map((plot) => metricPlot(data, plot.index, plot.curves, view)),
    ),
    flat.length > 0 &&
      hint(`Nothing to plot, with no value or increase above zero: ${flat.join(", ")}.`),
    plots.leftOut > 0 && hint(`The profile holds ${count(plots.leftOut)} more.`),
  ];
}
