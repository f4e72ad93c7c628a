// The findings, each with buttons that lead to its evidence.

import { button, goTo, h } from "./elements.js";
import { duration, percent } from "./format.js";
import { WHOLE_RUN } from "./view.js";

const ENDING_KINDS = ["gpu-fault", "deadlock", "hang", "mismatch", "ended-early", "no-data"];

// The section that holds the figures behind each kind of finding, besides the timeline.
const EVIDENCE = [
  [/^(deadlock|hang|mismatch)$/, "ending", "Show who waits"],
  [/^(no-data|ended-early)$/, "ranks", "Show the ranks"],
  [/^(gpu-|slow-link)/, "gpus", "Show the GPUs"],
  [/^io-/, "files", "Show the files"],
  [/^(thread-imbalance|serial)$/, "threads", "Show the threads"],
  [/^(too-many-threads|threads-on-one-core)$/, "placement", "Show the placement"],
  [/^communication$/, "communication", "Show the traffic"],
  [/^(late-|data-starved|checkpoint|recompilation|garbage|scattered)/, "steps", "Show the steps"],
];

function evidenceButtons(finding, { timeline, calls }) {
  const [rank = null] = finding.ranks;
  const [, section, label] = EVIDENCE.find(([kinds]) => kinds.test(finding.kind)) ?? [];
  const isInTimeline = rank !== null || finding.name || finding.phase;
  const buttons = [
    timeline &&
      isInTimeline &&
      button(rank === null ? "Show in the timeline" : `Show rank ${rank}`, () =>
        goTo("timeline", timeline.toFinding(finding)),
      ),
    calls &&
      finding.function &&
      button("Show the code", () => goTo("calls", calls.toFunction(finding.function, rank))),
    section &&
      !document.getElementById(section).hidden &&
      button(label, () => goTo(section, { rank, ...WHOLE_RUN })),
  ].filter(Boolean);
  return buttons.length > 0 ? buttons : button("Show the figures", () => goTo("time"));
}

function savingQualifier(finding) {
  if (finding.saving_is_estimate) return ", estimated";
  return finding.saving_is_bound ? ", at most" : "";
}

function findingCard(finding, views) {
  const hasEnded = ENDING_KINDS.includes(finding.kind);
  const saving = [
    duration(finding.saving_ns),
    h(".hint", {}, `to save${savingQualifier(finding)}`),
    h(".hint", {}, `${percent(finding.share)} is lost`),
  ];
  return h(
    `.finding.${hasEnded || finding.share >= 0.2 ? "bad" : "warn"}`,
    {},
    h("div", {}, hasEnded ? h("span.pill", {}, finding.kind) : saving),
    h(
      "div",
      {},
      h("p", {}, finding.text),
      h(
        "ul",
        {},
        finding.evidence.map((text) => h("li", {}, text)),
      ),
    ),
    h(".evidence", {}, evidenceButtons(finding, views)),
  );
}

// Without a finding, the terminal's sentence says why.
export function findingCards(findings, sections, views) {
  if (findings.length > 0) return findings.map((finding) => findingCard(finding, views));
  return h("p", {}, sections.find(({ topic }) => topic === "findings").blocks[0].text);
}
