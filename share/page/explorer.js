// Lets a reader pick what a canvas shows, by pointer, touch or keyboard, and read its details.

import { address } from "./address.js";
import { theme } from "./colours.js";
import { fill, h } from "./elements.js";

const ARROW_KEYS = new Map([
  ["ArrowLeft", [-1, 0]],
  ["ArrowRight", [1, 0]],
  ["ArrowUp", [0, -1]],
  ["ArrowDown", [0, 1]],
]);

const tip = document.getElementById("tip");
const hideTip = () => (tip.hidden = true);

// A tooltip describes what was under the pointer, so it goes when anything else moves.
export function hideStaleTips() {
  for (const type of ["keydown", "pointerdown", "wheel", "scroll"]) {
    addEventListener(type, hideTip, { capture: true, passive: true });
  }
  address.watch(["from", "to"], hideTip);
}

// Shows what `describe(x, y)` gives, a list of lines or nothing, beside the pointer.
export function tooltip(element, describe) {
  element.addEventListener("pointermove", (event) => {
    const lines = event.buttons ? null : describe(event.offsetX, event.offsetY);
    tip.hidden = !lines;
    if (!lines) return;
    fill(
      tip,
      lines.filter(Boolean).map((line) => h("div", {}, line)),
    );
    const beside = (at, length, room) =>
      Math.max(at + length + 30 < room ? at + 14 : at - length - 14, 0);
    tip.style.left = "0";
    tip.style.top = `${beside(event.clientY, tip.offsetHeight, innerHeight)}px`;
    tip.style.left = `${beside(event.clientX, tip.offsetWidth, innerWidth)}px`;
  });
  element.addEventListener("pointerleave", hideTip);
  return element;
}

// The subject has these methods, where an item is anything but null:
//   itemAt(x, y); step(item or null, across, down); describe(item); boxOf(item); open(item);
//   and, if it likes, describeSpace(x, y) and onSelect(item).
export class Explorer {
  constructor(canvas, subject, { help, opensOnClick = false, keys = {} }) {
    Object.assign(this, { canvas, subject, help, item: null, keys: new Map(Object.entries(keys)) });
    this.readout = h("p.readout", { ariaLive: "polite" }, h("span.soft", {}, help));
    const { element } = canvas;
    Object.assign(element, { tabIndex: 0, role: "application", ariaDescription: help });
    canvas.overlay = (context) => this.paint(context);
    tooltip(element, (x, y) => {
      const item = subject.itemAt(x, y);
      return item === null ? subject.describeSpace?.(x, y) : subject.describe(item);
    });
    let press = null;
    element.addEventListener("pointerdown", (event) => (press = event));
    element.addEventListener("click", ({ clientX, clientY, offsetX, offsetY }) => {
      if (press && Math.hypot(clientX - press.clientX, clientY - press.clientY) > 8) return;
      this.choose(subject.itemAt(offsetX, offsetY));
      if (opensOnClick) this.openSelected();
    });
    element.addEventListener("keydown", (event) => {
      const action = !event.ctrlKey && !event.metaKey && !event.altKey && this.actionOf(event.key);
      if (!action) return;
      event.preventDefault();
      action();
    });
  }

  actionOf(key) {
    const { subject, item } = this;
    if (ARROW_KEYS.has(key))
      return () => this.choose(subject.step(item, ...ARROW_KEYS.get(key)) ?? item);
    if (key === "Enter" && item !== null) return () => this.openSelected();
    return key === "Escape" ? () => this.choose(null) : this.keys.get(key.toLowerCase());
  }

  openSelected() {
    if (this.item !== null) this.subject.open(this.item);
  }

  choose(item) {
    this.select(item);
    this.subject.onSelect?.(item);
  }

  select(item) {
    this.item = item;
    this.canvas.invalidate();
  }

  // The details are written after a paint, since they take their digits from its scale.
  paint(context) {
    const { subject, item } = this;
    const lines = item === null ? [] : subject.describe(item).filter(Boolean);
    const parts = lines.map((line) => h("span", {}, line));
    const text = parts.map((part) => part.textContent).join();
    if (text !== this.said) fill(this.readout, text ? parts : h("span.soft", {}, this.help));
    this.said = text;
    const box = item === null ? null : subject.boxOf(item);
    if (!box) return;
    for (const [strokeStyle, lineWidth] of [
      [theme.card, 4],
      [theme.ink, 2],
    ]) {
      Object.assign(context, { strokeStyle, lineWidth });
      context.strokeRect(box[0], box[1], Math.max(box[2], 3), Math.max(box[3], 3));
    }
  }
}
