// The timeline's section: its controls, the axis, the critical path, the lanes and the totals.

import { address } from "./address.js";
import { Canvas, TimeScale, drawBox, drawText, gutter, isNarrow } from "./canvas.js";
import { css, familyColour, theme, titleOf } from "./colours.js";
import {
  addressChoices,
  addressSwitch,
  button,
  fill,
  h,
  hint,
  legend,
  rankBox,
} from "./elements.js";
import { bisect, duration, largest, plural } from "./format.js";
import { Lanes } from "./lanes.js";
import { CriticalPath } from "./path.js";
import { Search, findMatches } from "./search.js";
import { periodTotals } from "./totals.js";
import { WHOLE_RUN, drawSelection, onDrag, selectPeriod } from "./view.js";

export class Timeline {
  constructor(data, slices, view, file) {
    Object.assign(this, { slices, view, file, ranks: data.ranks.node.length, status: hint() });
    this.search = new Search(slices, view);
    this.path = new CriticalPath(data, view);
    this.lanes = new Lanes(data, slices, view, this.path, (...args) =>
      this.describeDetail(...args),
    );
    this.axis = new Canvas(
      "Time axis",
      () => 28,
      (...args) => this.paintAxis(...args),
    );
    onDrag(this.axis.element, (press) => selectPeriod(this.axis, view, press));
    address.watch(["from", "to", "find"], () => this.axis.invalidate());
  }

  // Under the labels it marks a search's matches on every rank, in sight or not.
  paintAxis(context, width, height) {
    const scale = (this.axis.scale = new TimeScale(this.view, gutter(), width));
    const shown = `${duration(scale.to - scale.from)} shown`;
    if (!isNarrow()) drawText(context, shown, 6, 10, { room: scale.left - 24 });
    if (!this.axis.selection) scale.drawLabels(context, 10);
    for (let x = scale.left; this.search.found && x < width; x++) {
      if (this.search.hasMatchIn(scale.time(x), scale.time(x + 1)))
        drawBox(context, theme.accent, x, 19, 3, 8);
    }
    drawSelection(context, this.axis, height);
  }

  describeDetail(lines, arrowNote) {
    const { tooDeep } = this.slices;
    const grain = largest(lines.map((line) => line.rows[0].grain));
    const ranks = lines.map((line) => line.rank).filter((rank) => rank >= 0);
    const file = /^[\w./][\w./+-]*$/.test(this.file) ? this.file : "FILE";
    const command =
      `rankscope export ${file} --format perfetto -o window.pftrace` +
      ` --from ${Math.floor(this.view.from / 1e3)}us --to ${Math.ceil(this.view.to / 1e3)}us` +
      (ranks.length > 0 ? ` --ranks ${ranks[0]}-${ranks.at(-1)}` : "");
    const shown = `${command} ${arrowNote} ${grain}`;
    if (shown === this.described) return; // Rewriting it would drop the reader's selection.
    this.described = shown;
    fill(
      this.status,
      arrowNote,
      tooDeep > 0 && `${plural(tooDeep, "event")} nested too deeply to draw. `,
      grain > 0 && [
        `Runs of events under ${duration(grain)} are merged. To see every event in sight: `,
        h("code", {}, command),
      ],
    );
  }

  // These three give the changes to the address that show a name, a rank or a finding.
  toName(find) {
    return { find, event: null, ...WHOLE_RUN };
  }

  toRank(rank) {
    const { slices, view } = this;
    const hasEventInSight = (row) =>
      slices.at(row, (view.from + view.to) / 2, (view.to - view.from) / 2) >= 0;
    const isInSight = slices.rows.some((row) => row.rank === +rank && hasEventInSight(row));
    return { rank, event: null, ...(!isInSight && WHOLE_RUN) };
  }

  toFinding({ ranks: [rank = null], name, phase, example }) {
    const { slices, view } = this;
    const plain = { rank, find: null, event: null, ...WHOLE_RUN };
    const candidates = [phase, name].filter(Boolean).map((text) => {
      const found = findMatches(slices, text);
      const isOnRank = (slice) => rank === null || slices.rowOf(slice).rank === rank;
      return { ...found, places: found.isWhole ? found.places.filter(isOnRank) : [] };
    });
    const { start_ns: from, end_ns: to } = example;
    if (to <= from) {
      const found = candidates.find(({ places }) => places.length > 0);
      if (!found) return plain;
      const event = found.places.reduce((a, b) => (found.lengths[b] > found.lengths[a] ? b : a));
      const period = view.around(slices.start[event], slices.end[event], 2);
      return { ...plain, ...period, find: found.text, event };
    }
    // The wait, with the two rounds before it and the one after.
    const places =
      rank === null ? [] : (candidates.find((found) => found.places.length > 3)?.places ?? []);
    const at = bisect(0, places.length, (index) => slices.start[places[index]] >= to) - 1;
    const [near, far] = [1, 12].map((margin) => view.around(from, to, margin));
    const first = Math.max(slices.start[places[Math.max(at - 2, 0)]] ?? from, far.from);
    const last = Math.min(slices.end[places[at + 1]] ?? to, far.to);
    const period = view.fitted(Math.min(first, near.from), Math.max(last, near.to));
    return { ...plain, ...period, event: slices.end[places[at]] > from ? places[at] : null };
  }

  elements() {
    const { view, slices, lanes, path } = this;
    const densities = [
      ["Detailed", "detailed"],
      ["Compact", "compact"],
    ];
    return [
      this.search.elements(),
      h(
        ".toolbar",
        {},
        rankBox("Go to rank", this.ranks),
        addressChoices("lines", lanes.isCompactByDefault ? densities.reverse() : densities),
        lanes.arrows.length > 0 && addressSwitch("Messages", "arrows"),
        path.length > 0 && addressSwitch("Critical path, as a heavy line", "path"),
        h(
          "span.end",
          {},
          button("Zoom out", () => view.zoom(2)),
          " ",
          button("Zoom in", () => view.zoom(0.5)),
          " ",
          button("Reset", () => view.reset()),
        ),
      ),
      h(".axis", {}, this.axis.element),
      path.length > 0 && h(".path", {}, path.canvas.element),
      lanes.scroller,
      lanes.explorer.readout,
      Object.assign(path.explorer.readout, { className: "readout brief" }),
      legend(slices.families().map((family) => [titleOf(family), css(familyColour(family))])),
      this.status,
      periodTotals(slices, view, this.ranks),
    ];
  }
}
