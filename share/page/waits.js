// Who was waiting for whom when the run ended: a box for each group of ranks, and arrows between them.

import { Canvas, drawArrowHead } from "./canvas.js";
import { theme } from "./colours.js";
import { h, hint, link } from "./elements.js";
import { duration, plural, rankList } from "./format.js";
import { cellLinks } from "./tables.js";

const MOST_GROUPS_SHOWN = 12;

function waitBox({ ranks, name, detail, site, waits_for, since_ns, blocked_ns }, cycle) {
  const [section, changes] = cellLinks.get("rank") ?? [];
  const who = section ? link(rankList(ranks), section, () => changes(ranks[0])) : rankList(ranks);
  if (!name) return h("li.bad", {}, h("b", {}, who), h("div", {}, "Awaited, and in no call"));
  const isInCycle = ranks.some((rank) => cycle.includes(rank));
  return h(
    isInCycle ? "li.bad" : "li",
    {},
    h("b", {}, who),
    isInCycle && " (in the cycle)",
    h(
      "div",
      {},
      `In ${name}`,
      detail && ` (${detail})`,
      site.file && ` at ${site.file.split("/").at(-1)}:${site.line}`,
    ),
    h(
      ".soft",
      {},
      waits_for.length > 0 && `Waiting for ${rankList(waits_for)}. `,
      blocked_ns > 0 && `Since ${duration(since_ns)}, for ${duration(blocked_ns)}.`,
    ),
  );
}

export function waitPicture(ending) {
  if (!ending?.blocked.some((group) => group.waits_for.length > 0)) return null;
  const { blocked, cycle } = ending;
  const inCalls = new Set(blocked.flatMap(({ ranks }) => ranks));
  const groups = blocked.slice(0, MOST_GROUPS_SHOWN);
  const awaited = [...new Set(groups.flatMap((group) => group.waits_for))];
  const free = awaited.filter((rank) => !inCalls.has(rank)).sort((a, b) => a - b);
  if (free.length > 0) groups.push({ ranks: free, waits_for: [] });
  const edges = groups.flatMap(({ waits_for }, from) => {
    const targets = new Set(waits_for);
    return groups.flatMap(({ ranks }, to) =>
      ranks.some((rank) => targets.has(rank)) ? [[from, to]] : [],
    );
  });

  const list = h(
    "ul",
    {},
    groups.map((group) => waitBox(group, cycle)),
  );
  const heightOf = (group, share) => {
    const box = list.children[group];
    return box.offsetTop - list.offsetTop + share * box.offsetHeight;
  };
  const paint = (context, width) => {
    Object.assign(context, { strokeStyle: theme.ink, fillStyle: theme.ink, lineWidth: 1.5 });
    for (const [from, to] of edges) {
      const [y0, y1] = [heightOf(from, 0.75), heightOf(to, 0.3)];
      const reach = width * Math.min(0.5 + 0.2 * Math.abs(to - from) + 0.2 * (to < from), 1.25);
      context.beginPath();
      context.moveTo(0, y0);
      context.bezierCurveTo(reach, y0, reach, y1, 6, y1);
      context.stroke();
      drawArrowHead(context, 0, y1, Math.PI);
    }
  };
  const arrows = new Canvas(
    "Arrows from waiting ranks to those that they wait for",
    () => list.offsetHeight,
    paint,
  );
  new ResizeObserver(() => arrows.invalidate()).observe(list);
  const leftOut = blocked.length - MOST_GROUPS_SHOWN;
  return [
    h("h3", {}, "Who waits for whom"),
    h(".waits", {}, list, arrows.element),
    leftOut > 0 && hint(`The table has ${plural(leftOut, "more group")}.`),
  ];
}
