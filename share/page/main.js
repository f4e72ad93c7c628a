// Unpacks the data and puts the page together.

import { address } from "./address.js";
import { canvases } from "./canvas.js";
import { readTheme } from "./colours.js";
import { h, hint, reserveSection } from "./elements.js";
import { hideStaleTips } from "./explorer.js";
import { findingCards } from "./findings.js";
import { CallPaths } from "./flame.js";
import { embedded } from "./format.js";
import { HeatMap } from "./heat.js";
import { filesByRank, workByThread } from "./inside.js";
import { Matrix } from "./matrix.js";
import { metricPlots } from "./metrics.js";
import { Placement } from "./placement.js";
import { aboutTheRun, heading, noteLine } from "./report.js";
import { Slices } from "./slices.js";
import { stepTimes } from "./steps.js";
import { cellLinks, fitTables, sectionsOn } from "./tables.js";
import { Timeline } from "./timeline.js";
import { View } from "./view.js";
import { waitPicture } from "./waits.js";

const SECTIONS = [
  ["findings", "Findings"],
  ["ending", "The end"],
  ["timeline", "Timeline"],
  ["steps", "Steps"],
  ["calls", "Call paths"],
  ["time", "Where the time goes"],
  ["threads", "Threads"],
  ["files", "Files"],
  ["gpus", "GPUs"],
  ["communication", "Communication"],
  ["metrics", "Metrics"],
  ["placement", "Placement"],
  ["ranks", "Ranks"],
  ["run", "About the run"],
];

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

// The views to which links lead. Each is null if the profile has nothing for it.
function makeViews(data, file) {
  const slices = new Slices(data);
  const home = { from: data.heat.start, to: data.heat.end };
  const view = new View(home, Math.max(data.run.wall, slices.lastEnd));
  const timeline = slices.rows.length > 0 ? new Timeline(data, slices, view, file) : null;
  if (timeline) {
    cellLinks.set("name", ["timeline", (name) => timeline.toName(name)]);
    cellLinks.set("rank", ["timeline", (rank) => timeline.toRank(rank)]);
  }
  const hasSamples = data.samples.row.length > 0;
  if (hasSamples)
    cellLinks.set("function", ["calls", (name) => calls.toFunction(name, address.text("rank"))]);
  const calls = hasSamples ? new CallPaths(data) : null;
  return { view, timeline, calls };
}

function fillSections(show, report, data) {
  const views = makeViews(data, report.run.file);
  const { view, timeline, calls } = views;
  const on = (topic, shown) => sectionsOn(data.report.sections, topic, shown);
  const warnings = report.notes.filter(({ severity }) => severity !== "info");
  const files = on("files");

  show.ending(waitPicture(report.ending), on("ending"));
  show.timeline(
    timeline
      ? [new HeatMap(data, view).elements(), timeline.elements()]
      : h("p", {}, "This profile holds no events."),
  );
  timeline?.lanes.followAddress();
  show.steps(stepTimes(data, view), on("steps"));
  show.calls(calls?.elements(), on("calls"));
  show.time(on("time"));
  show.threads(on("threads"), workByThread(report.openmp));
  show.files(files, files.length > 0 && filesByRank(report.io));
  show.gpus(on("gpus"));
  const traffic = on("communication");
  const matrix = data.traffic.row.length > 0 && new Matrix(data).element();
  show.communication(
    (matrix || traffic.length > 0) && h(".columns", {}, matrix, h("div", {}, traffic)),
  );
  show.metrics(metricPlots(data, view), on("metrics", 40));
  show.placement(
    warnings
      .filter(({ code }) => code.startsWith("placement"))
      .slice(0, 8)
      .map(noteLine),
    new Placement(data).elements(),
  );
  show.ranks(on("ranks", 16));
  show.run(aboutTheRun(report, data));
  // These come last, since their buttons lead only to sections that exist.
  show.findings(
    on("scope"),
    findingCards(report.findings, data.report.sections, views),
    report.run.status === "complete" && warnings.slice(0, 3).map(noteLine),
    on("path", 5),
  );
}

async function buildPage() {
  readTheme();
  hideStaleTips();
  const report = embedded("report");
  document.querySelector("main").append(heading(report));
  const show = Object.fromEntries(SECTIONS.map(([id, title]) => [id, reserveSection(id, title)]));
  show.findings(hint("Loading…"));
  const packed = embedded("data");
  fillSections(show, report, nested(typeof packed === "string" ? await inflate(packed) : packed));

  const drawAll = () => {
    readTheme();
    canvases.forEach((canvas) => canvas.draw());
  };
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
  fitTables();
  drawAll();
  const namesAView = ["from", "find", "event"].some((key) => address.text(key));
  document.getElementById(address.text("at") || (namesAView ? "timeline" : ""))?.scrollIntoView();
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
