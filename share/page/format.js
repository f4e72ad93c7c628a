// Numbers as text, in the terminal's way, and small helpers for lists.

export const embedded = (id) => JSON.parse(document.getElementById(id).textContent);

// Maps from a category to its title, a note's code to its remedy, and an MPI call to its role.
export const VOCABULARY = Object.fromEntries(
  Object.entries(embedded("vocabulary")).map(([table, rows]) => [table, new Map(rows)]),
);

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const largest = (values) => values.reduce((most, value) => Math.max(most, value), 0);
export const indexes = (length) => Array.from({ length }, (_, index) => index);

// The first index from `low` to `high` that passes the test, where all later ones pass it too.
export function bisect(low, high, passes) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (passes(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

// The index of the ascending time that is nearest to `time`.
export const nearest = (times, time) =>
  bisect(0, times.length - 1, (at) => times[at] + times[at + 1] >= 2 * time);

// C rounds a tie to the even digit, and JavaScript rounds it up.
export function fixed(value, decimals) {
  const scaled = value * 10 ** decimals;
  return (scaled % 2 === 0.5 ? Math.floor(scaled) / 10 ** decimals : value).toFixed(decimals);
}

const threeFigures = (value) =>
  fixed(value, Math.abs(value) < 9.995 ? 2 : Math.abs(value) < 99.95 ? 1 : 0);

// Each unit's size, its name, and the least time that it is used for.
const TIME_UNITS = [
  [3600e9, "h", 7200e9],
  [1e9, "s", 999.5e6],
  [1e6, "ms", 999.5e3],
  [1e3, "us", 1e3],
  [1, "ns", 0],
];
const timeUnit = (ns) => TIME_UNITS.find(([, , least]) => Math.abs(ns || 0) >= least);
export const count = (value) => value.toLocaleString("en-US");
export const digits = (value) =>
  Math.abs(value) >= 1000 ? count(Math.round(value)) : `${+value.toPrecision(3)}`;
export const percent = (share) => `${fixed(100 * share, share > 0 && share < 0.0995 ? 1 : 0)}%`;
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function duration(ns) {
  const [length, unit] = timeUnit(ns);
  return ns === 0 ? "0" : `${length === 1 ? Math.round(ns) : threeFigures(ns / length)} ${unit}`;
}

// A moment, with the digits that tell apart moments `step` apart.
export function moment(ns, step, scale = ns) {
  const [length, unit] = timeUnit(Math.min(scale, 1e9));
  return `${(ns / length).toFixed(clamp(Math.ceil(Math.log10(length / step) - 1e-9), 0, 9))} ${unit}`;
}

export function size(bytes) {
  const power = clamp(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 0, 5);
  const figure = power === 0 ? Math.round(bytes) : threeFigures(bytes / 1024 ** power);
  return `${figure} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

// 1, 2 or 5 times a power of ten, and at least `least`.
export function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

export const rankSpan = (first, last) =>
  first >= last ? `rank ${first}` : `ranks ${first}-${last}`;

// Sorted numbers as "0-3,8".
export function numberList(numbers, mostRuns = 6) {
  const runs = [];
  for (const number of numbers) {
    if (runs.at(-1)?.[1] === number - 1) runs.at(-1)[1] = number;
    else runs.push([number, number]);
  }
  const texts = runs.slice(0, mostRuns).map(([a, b]) => (a === b ? `${a}` : `${a}-${b}`));
  return texts.join(",") + (runs.length > mostRuns ? ",…" : "");
}

export const rankList = (ranks) => `${ranks.length === 1 ? "rank" : "ranks"} ${numberList(ranks)}`;

export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}
