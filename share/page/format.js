// Numbers and names as text and colour.

const embedded = (id) => JSON.parse(document.getElementById(id).textContent);

// Maps from a category to its title, a note's code to its remedy, and an MPI call to its role.
const VOCABULARY = Object.fromEntries(
  Object.entries(embedded("vocabulary")).map(([table, rows]) => [table, new Map(rows)]),
);

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const largest = (values) => values.reduce((most, value) => Math.max(most, value), 0);
const indexes = (length) => Array.from({ length }, (_, index) => index);

const TIME_UNITS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
  [1, "ns"],
];
const timeUnit = (ns) => TIME_UNITS.find(([size]) => Math.abs(ns) >= size) ?? TIME_UNITS[3];
const count = (value) => value.toLocaleString("en-US");
const digits = (value) =>
  Math.abs(value) >= 1000 ? count(Math.round(value)) : `${+value.toPrecision(3)}`;
const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.0995 ? 1 : 0)}%`;
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

function duration(ns) {
  const [size, unit] = timeUnit(ns);
  return ns === 0 ? "0" : `${digits(ns / size)} ${unit}`;
}

// A moment, with the digits that tell apart moments `step` apart.
function moment(ns, step, scale = ns) {
  const [size, unit] = timeUnit(scale);
  return `${(ns / size).toFixed(clamp(Math.ceil(Math.log10(size / step) - 1e-9), 0, 9))} ${unit}`;
}

function size(bytes) {
  const power = clamp(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 0, 5);
  return `${digits(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

// 1, 2 or 5 times a power of ten, and at least `least`.
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

const rankSpan = (first, last) => (first >= last ? `rank ${first}` : `ranks ${first}–${last}`);

// Sorted numbers as "0–3, 8".
function numberList(numbers, mostRuns = 6) {
  const runs = [];
  for (const number of numbers) {
    if (runs.at(-1)?.[1] === number - 1) runs.at(-1)[1] = number;
    else runs.push([number, number]);
  }
  const texts = runs.slice(0, mostRuns).map(([a, b]) => (a === b ? `${a}` : `${a}–${b}`));
  return texts.join(", ") + (runs.length > mostRuns ? ", …" : "");
}

const rankList = (ranks) => `${ranks.length === 1 ? "rank" : "ranks"} ${numberList(ranks)}`;

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

// From 0 to 1, and always the same for a text.
function scatter(text) {
  let hash = 2166136261;
  for (let i = 0; i < text.length; i++) hash = Math.imul(hash ^ text.charCodeAt(i), 16777619);
  return (Math.imul(hash ^ (hash >>> 15), 2246822507) >>> 0) / 2 ** 32;
}

function hsl(hue, saturation, lightness) {
  const reach = saturation * Math.min(lightness, 1 - lightness);
  return [0, 8, 4].map((offset) => {
    const turn = (offset + hue / 30) % 12;
    return Math.round(255 * (lightness - reach * clamp(Math.min(turn - 3, 9 - turn), -1, 1)));
  });
}

const css = (rgb) => `rgb(${rgb.join(" ")})`;

// Hue, spread of hues, saturation, lightness. Dark text can be read on all of them. A family is a
// category, but MPI's calls are split by what they do.
const PALETTE = new Map([
  ["MPI collective", [356, 14, 0.8, 0.68]],
  ["MPI wait or receive", [24, 10, 0.92, 0.64]],
  ["MPI send or other", [44, 10, 0.9, 0.6]],
  ["MPI start and end", [20, 0, 0.16, 0.68]],
  ["nvtx", [208, 50, 0.6, 0.76]],
  ["pytorch", [208, 50, 0.6, 0.76]],
  ["gloo", [356, 14, 0.8, 0.68]],
  ["io", [296, 10, 0.45, 0.72]],
  ["openmp", [96, 20, 0.45, 0.68]],
  ["nccl", [325, 14, 0.65, 0.72]],
  ["kernel", [135, 60, 0.48, 0.6]],
  ["memcpy", [272, 26, 0.62, 0.74]],
  ["cuda_api", [76, 16, 0.5, 0.58]],
  ["sync", [176, 12, 0.45, 0.55]],
]);

const titleOf = (category) => VOCABULARY.categories.get(category) ?? category;

function familyOf(category, text) {
  if (category !== "mpi") return category;
  const [role, leavesRequest] = VOCABULARY.mpi.get(text) ?? [];
  if (role === "init" || role === "finalize") return "MPI start and end";
  if (role === "collective") return "MPI collective";
  const waits = !leavesRequest && ["wait", "poll", "probe", "receive"].includes(role);
  return waits ? "MPI wait or receive" : "MPI send or other";
}

function familyColour(family, position = 0.5) {
  const muted = [360 * scatter(family), 0, 0.25, 0.68];
  const [hue, spread, saturation, lightness] = PALETTE.get(family) ?? muted;
  const shade = (((position * 7) % 1) - 0.5) * 0.1;
  return hsl(hue + spread * (position - 0.5), saturation, lightness + shade);
}

const nameColour = (category, text) => familyColour(familyOf(category, text), scatter(text));

// The strongest colour stands out most from the page, in either scheme.
function rampColour(hue, share) {
  const turned = hue + (hue > 180 ? -40 : 40) * (theme.dark ? share : 1 - share);
  return theme.dark
    ? hsl(turned, 0.2 + 0.7 * share, 0.17 + 0.48 * share)
    : hsl(turned, 0.85 - 0.1 * share, 0.96 - 0.54 * share);
}
