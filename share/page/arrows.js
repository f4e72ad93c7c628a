// Messages, as arrows between the timeline's lines.

import { drawArrowHead } from "./canvas.js";
import { theme } from "./colours.js";
import { bisect, count } from "./format.js";

const MOST_ARROWS_SHOWN = 300;

export class Arrows {
  constructor({ step, flight, from, to, total }) {
    Object.assign(this, { flight, from, to, total, length: step.length });
    let [time, latest] = [0, 0];
    this.sent = Float64Array.from(step, (gap) => (time += gap));
    // The latest arrival so far, by which the first arrow in a period is found.
    this.arrived = this.sent.map((sent, at) => (latest = Math.max(latest, sent + flight[at])));
  }

  // Null if there are too many to draw.
  inSight(scale, tracks) {
    const { sent, flight, from, to } = this;
    const shown = [];
    let at = bisect(0, this.length, (index) => this.arrived[index] >= scale.from);
    for (; at < this.length && sent[at] <= scale.to; at++) {
      if (sent[at] + flight[at] < scale.from) continue;
      if (!tracks.has(from[at]) && !tracks.has(to[at])) continue;
      if (shown.push(at) > MOST_ARROWS_SHOWN) return null;
    }
    return shown;
  }

  // Gives a note on what it leaves out.
  paint(context, scale, lines, lineOfTrack) {
    const shown = this.inSight(scale, new Set(lines.map((line) => line.track)));
    if (!shown) return "Zoom in to see messages. ";
    context.globalAlpha = shown.length > 100 ? 0.3 : 0.65;
    context.strokeStyle = context.fillStyle = theme.ink;
    context.lineWidth = 1;
    for (const at of shown) {
      const ends = [this.from[at], this.to[at]].map((track) => lineOfTrack.get(track));
      if (ends.includes(undefined)) continue;
      const [x0, x1] = [scale.x(this.sent[at]), scale.x(this.sent[at] + this.flight[at])];
      const [y0, y1] = ends.map((line) => line.y + line.height / 2);
      context.beginPath();
      context.moveTo(x0, y0);
      context.lineTo(x1, y1);
      context.stroke();
      drawArrowHead(context, x1, y1, Math.atan2(y1 - y0, x1 - x0));
    }
    return (
      this.total > this.length &&
      `Arrows show ${count(this.length)} of ${count(this.total)} messages. `
    );
  }
}
