// What the report says: the heading, the findings and the tables behind them.

const ENDING_KINDS = ["deadlock", "hang", "mismatch", "ended-early"];

const tile = (label, value, detail, tone = "") =>
  h(`.tile.${tone}`, {}, h(".hint", {}, label), h("b", {}, value), h(".hint", {}, detail));

function efficiencyTiles(efficiency) {
  const rated = (label, share, detail) =>
    tile(label, percent(share), detail, share >= 0.8 ? "good" : share >= 0.6 ? "warn" : "bad");
  const { cpu, gpu } = efficiency ?? {};
  return [
    cpu && [
      rated("Parallel efficiency", cpu.parallel, "time outside MPI"),
      rated("Load balance", cpu.load_balance, "mean ÷ busiest rank"),
      rated("Comm. efficiency", cpu.communication, "busiest rank ÷ run"),
    ],
    gpu && rated("GPU efficiency", gpu.parallel, "time in kernels"),
  ];
}

function noteLine({ severity, code, text, rank, host }) {
  const where = [host, rank >= 0 && `rank ${rank}`].filter(Boolean).join(", ");
  const tone =
    new Map([
      ["error", "bad"],
      ["warning", "warn"],
    ]).get(severity) ?? "";
  return h(
    "p",
    { title: VOCABULARY.remedies.get(code) ?? "" },
    h(`span.pill.${tone}`, {}, severity),
    " ",
    text,
    where && h("span.soft", {}, ` (${where})`),
  );
}

function heading({ run, efficiency, notes = [] }) {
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

function pathLabel(row) {
  if (row.category !== "code") return row.function || row.category;
  return row.function ? `own code; hottest: ${row.function}` : "own code";
}

function findingsSection(report, showRank) {
  const { findings = [], critical_path = [], what_if, replay, ending, notes = [], run } = report;
  const card = (finding) => {
    const ended = ENDING_KINDS.includes(finding.kind);
    const whole = finding.kind.startsWith("gpu") ? "of GPU time" : "of the run";
    const [rank] = finding.ranks ?? [];
    return h(
      `.finding.${ended || finding.share >= 0.2 ? "bad" : "warn"}`,
      {},
      h("div", {}, ended ? "!" : [percent(finding.share), h(".hint", {}, whole)]),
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
      rank >= 0 && button(`Show rank ${rank}`, () => showRank(rank)),
    );
  };
  return [
    what_if && h("p", {}, h("b", {}, what_if.text)),
    findings.length > 0 ? findings.map(card) : h("p", {}, "No loss is large enough to report."),
    run.status === "complete" &&
      notes
        .filter(({ severity }) => severity !== "info")
        .slice(0, 3)
        .map(noteLine),
    ending?.blocked.length > 0 && [
      h("h3", {}, "Where the ranks were at the end"),
      table(
        [
          ["Ranks", (row) => numberList(row.ranks)],
          ["In", (row) => `${row.name} ${row.detail}`],
          ["Waiting for", (row) => numberList([row.waits_for].flat().filter((rank) => rank >= 0))],
          ["For", (row) => row.blocked_ns, duration],
        ],
        ending.blocked,
        5,
      ),
    ],
    critical_path.length > 0 && [
      h("h3", {}, "Critical path: what the run's length is made of"),
      table(
        [
          ["Rank", (row) => row.rank, String],
          ["Phase", (row) => row.phase],
          ["In", pathLabel],
          ["Time", (row) => row.time_ns, duration],
          ["Of the run", (row) => row.share, percent],
        ],
        critical_path,
        5,
      ),
      h("p.hint", {}, replay.unseen.join(" ")),
    ],
  ];
}

// Columns for a spread across ranks: a bar to the mean, and a whisker from least to most.
function spreadColumns(rows, spreadOf, colourOf) {
  const most = largest(rows.map((row) => spreadOf(row).max_ns));
  const mean = (row) => spreadOf(row).mean_ns;
  return [
    ["Mean per rank", mean, duration],
    ["Least", (row) => spreadOf(row).min_ns, duration],
    ["Most", (row) => spreadOf(row).max_ns, duration],
    ["On rank", (row) => spreadOf(row).max_rank, String],
    [
      "",
      mean,
      (value, row) =>
        bar(value / most, css(colourOf(row)), [
          spreadOf(row).min_ns / most,
          spreadOf(row).max_ns / most,
        ]),
    ],
  ];
}

const namesTable = (rows) =>
  table(
    [
      ["Name", (row) => row.text + (row.domain && ` (${row.domain})`)],
      ["Calls", (row) => row.calls, count],
      ...(rows.some((row) => row.bytes > 0)
        ? [["Bytes", (row) => row.bytes, (bytes) => (bytes > 0 ? size(bytes) : "")]]
        : []),
      ...spreadColumns(
        rows,
        (row) => row.total,
        (row) => nameColour(row.category, row.text),
      ),
    ],
    rows,
  );

const phasesTable = (rows) =>
  table(
    [
      ["Phase", (row) => row.path],
      ["Calls", (row) => row.calls, count],
      ["In MPI", (row) => row.mpi_ns, duration],
      ...spreadColumns(
        rows,
        (row) => row.total,
        (row) => nameColour("nvtx", row.path.split("/").at(-1)),
      ),
    ],
    rows,
  );

const waitsTable = (rows) =>
  table(
    [
      ["Caused by rank", (row) => row.rank, String],
      ["Kind", (row) => row.kind],
      ["Call", (row) => row.name],
      ["Phase", (row) => row.phase],
      ["Times", (row) => row.count, count],
      ["Direct cost", (row) => row.direct_ns, duration],
      ["Indirect cost", (row) => row.indirect_ns, duration],
    ],
    rows,
  );

const gigabytes = (bytesPerSecond) => `${digits(bytesPerSecond / 1e9)} GB/s`;

const bandwidthTable = (rows) => [
  h("h3", {}, "NCCL bandwidth, once all ranks have arrived"),
  table(
    [
      ["Call", (row) => row.name + (row.is_lower_bound ? " (with waits)" : "")],
      ["Ranks", (row) => numberList(row.ranks)],
      ["Size", (row) => row.bytes, size],
      ["Times", (row) => row.count, count],
      ["Algorithm", (row) => row.algorithm_bytes_per_s, gigabytes],
      ["Bus", (row) => row.bus_bytes_per_s, gigabytes],
    ],
    rows,
    8,
  ),
];

const gpuTables = ({ devices, idle, overlap, bandwidth }) => [
  table(
    [
      ["GPU", (row) => row.label],
      ["Computing", (row) => row.compute_ns, duration],
      ["Active", (row) => row.active_ns, duration],
      ["Idle", (row) => row.idle_ns, duration],
      [
        "",
        (row) => row.active_ns / (row.active_ns + row.idle_ns),
        (share) => bar(share, css(familyColour("kernel"))),
      ],
    ],
    devices,
    8,
  ),
  h(
    ".columns",
    {},
    h(
      "div",
      {},
      h("h3", {}, "Idle time, by what the host was doing"),
      table(
        [
          ["Host", (row) => row.host],
          ["Name", (row) => row.name],
          ["Idle", (row) => row.idle_ns, duration],
        ],
        idle,
        6,
      ),
    ),
    h(
      "div",
      {},
      h("h3", {}, "Overlap with computing"),
      table(
        [
          ["What", (row) => row.what],
          ["Time", (row) => row.total_ns, duration],
          ["Overlapped", (row) => row.overlapped_ns / row.total_ns || 0, percent],
        ],
        overlap,
      ),
    ),
  ),
  bandwidth.length > 0 && bandwidthTable(bandwidth),
];

function timeSection({ names = [], phases = [], waits = [], gpu }) {
  const order = [...VOCABULARY.categories.keys()].reverse();
  const tabs = [
    ...[...groupBy(names, (row) => row.category)]
      .sort(([a], [b]) => order.indexOf(b) - order.indexOf(a))
      .map(([category, rows]) => [titleOf(category), () => namesTable(rows)]),
    phases.length > 0 && ["Phases", () => phasesTable(phases)],
    waits.length > 0 && ["Waits", () => waitsTable(waits)],
    gpu && ["GPUs", () => gpuTables(gpu)],
  ].filter(Boolean);
  if (tabs.length === 0) return null;
  const panel = h("div", {}, tabs[0][1]());
  return [
    h(
      ".toolbar",
      {},
      choices(
        tabs.map(([title]) => title),
        (tab) => fill(panel, tabs[tab][1]()),
      ),
    ),
    panel,
  ];
}

function ranksSection({ figures, ranks, nodes }, showRank) {
  const figure = (key) => (row) => figures[key][row];
  const stored = (key) => (row) => ranks[key][figures.rank[row]];
  const ending = (row) => {
    if (stored("signal")(row) > 0) return `signal ${stored("signal")(row)}`;
    return stored("exit_code")(row) < 0 ? "unknown" : `exit ${stored("exit_code")(row)}`;
  };
  const rows = indexes(figures.rank.length);
  if (rows.length > 16) rows.sort((a, b) => figures.caused_ns[b] - figures.caused_ns[a]);
  return (
    rows.length > 0 &&
    table(
      [
        [
          "Rank",
          figure("rank"),
          (rank) => h("a", { href: "#timeline", onclick: () => showRank(rank) }, `${rank}`),
        ],
        ["Node", (row) => nodes.hostname[stored("node")(row)]],
        ["CPUs", stored("cpuset")],
        ["Ended", ending],
        ...(ranks.lost_events.some(Boolean) ? [["Lost events", stored("lost_events"), count]] : []),
        ["Waited", figure("waited_ns"), duration],
        ["Made others wait", figure("caused_ns"), duration],
        ["In MPI", figure("mpi_ns"), duration],
        [
          "",
          (row) => figures.mpi_ns[row] / figures.time_ns[row] || 0,
          (share) => bar(Math.min(share, 1), css(familyColour("MPI collective"))),
        ],
      ],
      rows,
      16,
    )
  );
}

// Nested JSON as pairs of a path and a plain value.
function flattened(value, path = []) {
  if (typeof value !== "object" || value === null) return [[path.join(" "), value]];
  const entries = Object.entries(value);
  const alone = Array.isArray(value) && entries.length === 1;
  return entries.flatMap(([key, inner]) => flattened(inner, alone ? path : [...path, key]));
}

function runSection({ run, notes = [] }, { environment }) {
  const pairs = (title, entries) =>
    entries.length > 0 &&
    h(
      "div",
      {},
      h("h3", {}, title),
      table(
        [
          ["Name", ([key]) => key],
          ["Value", ([, value]) => `${value}`],
        ],
        entries,
        12,
      ),
    );
  return [
    notes.slice(0, 50).map(noteLine),
    notes.length > 50 && hint("More notes are in the profile's /notes table."),
    h(
      ".columns",
      {},
      [
        ["Options", run.options],
        ["Tags", run.tags],
        ["Versions", run.versions],
        ["Hardware", run.hardware],
      ].map(([title, values]) => pairs(title, flattened(values ?? {}))),
      pairs(
        "Environment",
        environment.key.map((key, row) => [key, environment.value[row]]),
      ),
    ),
    hint("From ", h("code", {}, run.file)),
  ];
}
