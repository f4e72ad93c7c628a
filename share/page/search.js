// Finds a call, a kernel or a phase in the timeline, and steps through its occurrences.

import { address } from "./address.js";
import { addressChoices, button, fill, h, searchBox } from "./elements.js";
import { bisect, count, plural } from "./format.js";

const MOST_SUGGESTIONS = 300;

// A whole name or path means that one alone. Anything else means all that contain it.
export function findMatches(slices, text) {
  const wanted = text.toLowerCase();
  const having = (test) =>
    slices.kinds.map((kind) =>
      [kind.text, kind.brief, kind.path].some((name) => test(name.toLowerCase())),
    );
  let chosen = having((name) => name === wanted);
  const isWhole = chosen.includes(true);
  if (!isWhole) chosen = having((name) => name.includes(wanted));

  const marks = new Int32Array(slices.length).fill(-1);
  const lengths = new Float64Array(slices.length);
  const places = [];
  let [slice, marked] = [0, 0];
  const visit = (kind, calls, busy) => {
    if (!chosen[kind]) return;
    if (marks[slice] < 0) places.push(slice);
    marks[slice] = kind;
    lengths[slice] = Math.max(lengths[slice], slices.isRun(slice) ? busy / calls : busy);
    marked += calls;
  };
  for (; slice < slices.length; slice++) slices.eachPart(slice, visit);
  places.sort((a, b) => slices.start[a] - slices.start[b]);
  const kinds = slices.kinds.filter((_, kind) => chosen[kind]);
  const calls = kinds.reduce((sum, kind) => sum + kind.calls, 0);
  const names = new Set(kinds.map(({ brief }) => brief)).size;
  return { text, isWhole, marks, lengths, places, marked, calls, names };
}

function summaryOf({ text, isWhole, places, marked, calls, names }) {
  if (calls === 0) return `Nothing in the timeline is named “${text}”.`;
  return [
    `${plural(calls, "call")} of ${isWhole ? text : `${plural(names, "name")} with “${text}”`}`,
    places.length < marked && `, drawn at ${plural(places.length, "place")}`,
    marked < calls && `; ${count(calls - marked)} are merged or nested too deeply to mark`,
  ];
}

export class Search {
  constructor(slices, view) {
    Object.assign(this, { slices, view, found: null });
    this.status = h("span.found", { role: "status" });
    this.buttons = [
      button("Previous", () => this.advance(-1), "Shift + Enter"),
      button("Next", () => this.advance(1), "Enter"),
    ];
    this.orders = addressChoices("order", [["By time"], ["Longest first", "longest"]]);
    address.watch(["find"], () => {
      this.found = address.text("find") ? findMatches(slices, address.text("find")) : null;
      slices.marks = this.found?.marks;
    });
    address.watch(["find", "order", "event"], () => this.describe());
  }

  ordered() {
    const { found } = this;
    if (address.text("order") !== "longest") return found.places;
    return (found.longestFirst ??= [...found.places].sort(
      (a, b) => found.lengths[b] - found.lengths[a],
    ));
  }

  describe() {
    const places = this.found ? this.ordered() : [];
    const at = places.indexOf(address.number("event"));
    fill(this.status, at >= 0 && `${count(at + 1)} of `, this.found && summaryOf(this.found));
    for (const control of [...this.buttons, this.orders]) control.hidden = places.length === 0;
  }

  hasMatchIn(from, to) {
    const { places } = this.found;
    const { start } = this.slices;
    return start[places[bisect(0, places.length, (at) => start[places[at]] >= from)]] < to;
  }

  advance(direction) {
    const places = this.found ? this.ordered() : [];
    if (places.length === 0) return;
    const at = places.indexOf(address.number("event"));
    const event = places.at(at < 0 ? Math.min(direction, 0) : (at + direction) % places.length);
    const { slices, view } = this;
    const [from, to, span] = [slices.start[event], slices.end[event], view.to - view.from];
    // The zoom stays as it is while the match is neither lost in it nor too large for it.
    const fits = to - from > span / 200 && to - from < span;
    const isInSight = fits && from >= view.from && to <= view.to;
    const period = view.around(from, to, fits ? (span / (to - from) - 1) / 2 : 4);
    address.go({ event, ...(!isInSight && period) });
  }

  elements() {
    const box = searchBox("Find a call, kernel or phase", "find");
    const kinds = [...this.slices.kinds].sort((a, b) => b.calls - a.calls);
    const names = [...new Set(kinds.map(({ path, brief }) => path || brief))];
    const options = names.slice(0, MOST_SUGGESTIONS).map((value) => h("option", { value }));
    box.setAttribute("list", "names");
    box.onkeydown = (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault();
      this.advance(event.shiftKey ? -1 : 1);
    };
    return h(
      ".toolbar.search",
      {},
      box,
      h("datalist", { id: "names" }, options),
      this.buttons,
      this.orders,
      this.status,
    );
  }
}
