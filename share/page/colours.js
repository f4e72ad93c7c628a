// The colour scheme, and a colour for each name and share.

import { VOCABULARY, clamp } from "./format.js";

export const theme = {};

// Text on one of the palette's colours, in either scheme.
export const DARK_INK = "#14181f";

export function readTheme() {
  const style = getComputedStyle(document.documentElement);
  for (const key of ["card", "ink", "soft", "line", "well", "accent", "bad", "sans"]) {
    theme[key] = style.getPropertyValue(`--${key}`);
  }
  theme.dark = matchMedia("(prefers-color-scheme: dark)").matches;
}

// From 0 to 1, and always the same for a text.
export function scatter(text) {
  let hash = 2166136261;
  for (let i = 0; i < text.length; i++) hash = Math.imul(hash ^ text.charCodeAt(i), 16777619);
  return (Math.imul(hash ^ (hash >>> 15), 2246822507) >>> 0) / 2 ** 32;
}

export function hsl(hue, saturation, lightness) {
  const reach = saturation * Math.min(lightness, 1 - lightness);
  return [0, 8, 4].map((offset) => {
    const turn = (offset + hue / 30) % 12;
    return Math.round(255 * (lightness - reach * clamp(Math.min(turn - 3, 9 - turn), -1, 1)));
  });
}

export const css = (rgb) => `rgb(${rgb.join(" ")})`;

// Neighbouring numbers get hues that are far apart.
export const numberColour = (number) => css(hsl(210 + number * 67, 0.62, 0.74));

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

export const titleOf = (category) => VOCABULARY.categories.get(category) ?? category;

export function familyOf(category, text) {
  if (category !== "mpi") return category;
  const [role, leavesRequest] = VOCABULARY.mpi.get(text) ?? [];
  if (role === "init" || role === "finalize") return "MPI start and end";
  if (role === "collective") return "MPI collective";
  const waits = !leavesRequest && ["wait", "poll", "probe", "receive"].includes(role);
  return waits ? "MPI wait or receive" : "MPI send or other";
}

export function familyColour(family, position = 0.5) {
  const muted = [360 * scatter(family), 0, 0.25, 0.68];
  const [hue, spread, saturation, lightness] = PALETTE.get(family) ?? muted;
  const shade = (((position * 7) % 1) - 0.5) * 0.1;
  return hsl(hue + spread * (position - 0.5), saturation, lightness + shade);
}

export const nameColour = (category, text) => familyColour(familyOf(category, text), scatter(text));

// The strongest colour stands out most from the page, in either scheme.
export function rampColour(hue, share) {
  const turned = hue + (hue > 180 ? -40 : 40) * (theme.dark ? share : 1 - share);
  return theme.dark
    ? hsl(turned, 0.2 + 0.7 * share, 0.17 + 0.48 * share)
    : hsl(turned, 0.85 - 0.1 * share, 0.96 - 0.54 * share);
}
