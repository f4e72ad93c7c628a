// Unpacks the data and puts the page together.

async function inflate(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(
    new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")),
  ).json();
}

// {"a.b": 1} becomes {a: {b: 1}}.
function nested(flat) {
  const data = {};
  for (const [key, value] of Object.entries(flat)) {
    const [group, column] = key.split(".");
    (data[group] ??= {})[column] = value;
  }
  return data;
}

async function buildPage() {
  readTheme();
  const report = embedded("report");
  document.querySelector("main").append(heading(report));
  const show = Object.fromEntries(
    [
      ["findings", "Findings"],
      ["timeline", "Timeline"],
      ["time", "Where the time goes"],
      ["calls", "Call paths"],
      ["communication", "Communication"],
      ["metrics", "Metrics"],
      ["placement", "Placement"],
      ["ranks", "Ranks"],
      ["run", "About the run"],
    ].map(([id, title]) => [id, reserveSection(id, title)]),
  );
  let timeline = null;
  const showRank = (rank) => {
    document.getElementById("timeline").scrollIntoView();
    timeline?.showRank(rank);
  };
  show.findings(findingsSection(report, showRank));
  show.time(timeSection(report));
  show.timeline(hint("Loading…"));

  const packed = embedded("data");
  const data = nested(typeof packed === "string" ? await inflate(packed) : packed);
  const slices = new Slices(data);
  const view = new View(
    { from: data.heat.start, to: data.heat.end },
    Math.max(data.run.wall, slices.lastEnd),
  );
  if (slices.rows.length > 0) timeline = new Timeline(data, slices, view, report.run.file);
  show.timeline(
    timeline
      ? [new HeatMap(data, view, timeline).elements(), timeline.elements()]
      : h("p", {}, "This profile holds no events."),
  );
  show.calls(data.samples.row.length > 0 && new FlameGraph(data).elements());
  show.communication(communicationSection(data, report.messages));
  show.metrics(metricsSection(data, view));
  const placement = new Placement(data).elements();
  const warnings = (report.notes ?? []).filter(({ code }) => code.startsWith("placement"));
  show.placement(placement && [warnings.slice(0, 8).map(noteLine), placement]);
  show.ranks(ranksSection(data, showRank));
  show.run(runSection(report, data));

  const drawAll = () => {
    readTheme();
    canvases.forEach((canvas) => canvas.draw());
  };
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
  drawAll();
  document.getElementById(location.hash.slice(1))?.scrollIntoView();
}

buildPage()
  .then(
    () => "ready",
    (error) => {
      document
        .querySelector("main")
        .prepend(h(".banner.bad", {}, `Part of this page could not be drawn: ${error}`));
      console.error(error);
      return "failed";
    },
  )
  .then((state) => {
    document.body.dataset.state = state;
  });
