// The page's heading, the notes, and what the run was.

import { h, hint } from "./elements.js";
import { VOCABULARY, count, duration, fixed, plural } from "./format.js";
import { table } from "./tables.js";

const NOTE_TONES = new Map([
  ["error", "bad"],
  ["warning", "warn"],
]);

const tile = (label, value, detail, tone = "") =>
  h(`.tile.${tone}`, {}, h(".hint", {}, label), h("b", {}, value), h(".hint", {}, detail));

function efficiencyTiles({ cpu, gpu, openmp }) {
  const rated = (label, share) => {
    const [word, tone] =
      share >= 0.8 ? ["acceptable", "good"] : share >= 0.6 ? ["low", "warn"] : ["poor", "bad"];
    return tile(label, fixed(share, 2), word, tone);
  };
  return [
    cpu && [
      rated("Parallel efficiency", cpu.parallel),
      rated("Load balance", cpu.load_balance),
      rated("Communication efficiency", cpu.communication),
    ],
    openmp && rated("OpenMP efficiency", openmp.parallel),
    gpu && rated("GPU efficiency", gpu.parallel),
  ];
}

export function noteLine({ severity, code, text, rank, host }) {
  const where = [code, host, rank >= 0 && `rank ${rank}`].filter(Boolean).join(", ");
  return h(
    "p.note",
    {},
    h(`span.pill.${NOTE_TONES.get(severity) ?? ""}`, {}, severity),
    ` ${text} `,
    h("span.soft", {}, `[${where}] `, severity !== "info" && VOCABULARY.remedies.get(code)),
  );
}

export function heading({ run, efficiency, notes }) {
  const started = new Date(run.epoch_unix_ns / 1e6);
  const facts = [
    run.job_id && `job ${run.job_id}${run.step_id && `.${run.step_id}`}`,
    run.epoch_unix_ns > 0 && `${started.toISOString().slice(0, 19).replace("T", " ")} UTC`,
  ];
  const problems = notes.filter(
    ({ severity, code }) => severity !== "info" && !code.startsWith("placement"),
  );
  return h(
    "header",
    {},
    run.status !== "complete" &&
      h(
        ".banner.bad",
        {},
        h("b", {}, "This profile is partial: events, a rank or a node are missing. "),
        run.lost_events > 0 && `${plural(run.lost_events, "event")} could not be recorded.`,
        problems.slice(0, 4).map(noteLine),
      ),
    h(
      ".title",
      {},
      h("h1", {}, run.name || run.file),
      h(`span.pill.${["ok", "running"].includes(run.outcome) ? "good" : "bad"}`, {}, run.outcome),
      h("span.soft", {}, facts.filter(Boolean).join(" · ")),
    ),
    h("p.soft", {}, h("code", {}, run.command)),
    h(
      ".tiles",
      {},
      tile("Wall time", duration(run.wall_ns), plural(run.events, "event")),
      tile("Ranks", count(run.ranks), `on ${plural(run.nodes, "node")}`),
      efficiencyTiles(efficiency),
    ),
  );
}

// Nested JSON as pairs of a path and a plain value.
function flattened(value, path = []) {
  if (typeof value !== "object" || value === null) return [[path.join(" "), `${value}`]];
  const entries = Object.entries(value);
  const alone = Array.isArray(value) && entries.length === 1;
  return entries.flatMap(([key, inner]) => flattened(inner, alone ? path : [...path, key]));
}

export function aboutTheRun({ run, notes }, { environment }) {
  const pairs = (title, rows) =>
    rows.length > 0 &&
    h(
      "div",
      {},
      h("h3", {}, title),
      table({ alignment: "ll", titles: ["name", "value"], rows }, 12),
    );
  return [
    notes.slice(0, 50).map(noteLine),
    notes.length > 50 && hint("More notes are in the profile's /notes table."),
    h(
      ".columns",
      {},
      pairs("Options", flattened(run.options)),
      pairs("Tags", flattened(run.tags)),
      pairs("Versions", flattened(run.versions)),
      pairs("Hardware", flattened(run.hardware)),
      pairs(
        "Environment",
        environment.key.map((key, row) => [key, environment.value[row]]),
      ),
    ),
    hint("From ", h("code", {}, run.file)),
  ];
}
