// Building blocks of the page. Text from a profile only ever becomes a text node.

import { address } from "./address.js";
import { css, rampColour } from "./colours.js";
import { indexes, rankSpan } from "./format.js";

export function h(description, properties = {}, ...children) {
  const [tag, ...classes] = description.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  const { style, ...rest } = properties;
  Object.assign(element, rest);
  Object.assign(element.style, style);
  fill(element, children);
  return element;
}

export function fill(element, ...children) {
  const shown = children
    .flat(Infinity)
    .filter((child) => child !== false && child !== "" && child != null);
  element.replaceChildren(...shown);
}

export const hint = (...children) => h("p.hint", {}, children);
export const button = (label, onclick, title = "") => h("button", { onclick, title }, label);
export const swatch = (colour) => h("i", { style: { background: colour } });
export const legend = (entries) =>
  h(
    ".legend",
    {},
    entries.map(([label, colour]) => h("span", {}, swatch(colour), label)),
  );

export function rampLegend(hue, low, high) {
  const stops = indexes(6).map((stop) => css(rampColour(hue, stop / 5)));
  const style = { background: `linear-gradient(to right, ${stops})` };
  return [h("span", {}, low), h("i.ramp", { style }), h("span", {}, high)];
}

export function choices(labels, onChoose, chosen = 0) {
  const mark = (index) =>
    buttons.forEach((each, at) => {
      each.ariaPressed = at === index;
    });
  const buttons = labels.map((label, index) =>
    button(label, () => {
      mark(index);
      onChoose(index);
    }),
  );
  mark(chosen);
  return Object.assign(h(".choices", {}, buttons), { mark });
}

// Choices, as [label, value], for one of the address's keys. The first is the default.
export function addressChoices(key, options) {
  const element = choices(
    options.map(([label]) => label),
    (index) => address.go({ [key]: index > 0 ? options[index][1] : null }),
  );
  address.watch([key], () =>
    element.mark(
      Math.max(
        options.findIndex(([, value]) => value === address.text(key)),
        0,
      ),
    ),
  );
  return element;
}

// A checkbox that is ticked unless the address says "off".
export function addressSwitch(label, key) {
  const onchange = () => address.go({ [key]: box.checked ? null : "off" });
  const box = h("input", { type: "checkbox", onchange });
  address.watch([key], () => (box.checked = address.text(key) !== "off"));
  return h("label", {}, box, ` ${label}`);
}

export function picker(label, options, onChoose) {
  const onchange = (event) => onChoose(event.target.selectedIndex);
  return h(
    "select",
    { ariaLabel: label, onchange },
    options.map((text) => h("option", {}, text)),
  );
}

// A box for one of the address's texts.
export function searchBox(label, key) {
  const box = h("input", {
    type: "search",
    placeholder: label,
    ariaLabel: label,
    oninput: () => address.set({ [key]: box.value.trim() }),
  });
  address.watch([key], () => {
    if (box.value.trim() !== address.text(key)) box.value = address.text(key);
  });
  return box;
}

// The rank that the address names, or null if there is none such.
export function chosenRank(ranks) {
  const text = address.text("rank");
  return /^\d+$/.test(text) && +text < ranks ? +text : null;
}

export function rankBox(label, ranks) {
  const box = Object.assign(searchBox(label, "rank"), {
    inputMode: "numeric",
    className: "rank",
    placeholder: "",
  });
  const error = h("span.error", { role: "alert" });
  address.watch(["rank"], () => {
    const isWrong = address.text("rank") !== "" && chosenRank(ranks) === null;
    box.ariaInvalid = isWrong;
    fill(
      error,
      isWrong && `There is no rank ${address.text("rank")}: the run has ${rankSpan(0, ranks - 1)}.`,
    );
  });
  return [h("label", {}, `${label} `, box), error];
}

export function bar(share, colour, whisker) {
  const width = (part) => `${100 * (part || 0)}%`;
  return h(
    ".bar",
    {},
    h("i", { style: { width: width(share), background: colour ?? "" } }),
    whisker &&
      h("u", { style: { left: width(whisker[0]), width: width(whisker[1] - whisker[0]) } }),
  );
}

// Scrolls to a section and gives it the focus, as one step that Back undoes.
export function goTo(id, changes = {}) {
  address.go({ ...changes, at: id });
  const section = document.getElementById(id);
  section.scrollIntoView();
  (section.querySelector("[data-entry]") ?? section).focus({ preventScroll: true });
}

export function link(text, id, changes = () => ({})) {
  const onclick = (event) => {
    event.preventDefault();
    goTo(id, changes());
  };
  return h("a", { href: `#${id}`, onclick }, text);
}

// Sections keep the order in which they were reserved, whenever they are filled.
export function reserveSection(id, title) {
  const entry = Object.assign(link(title, id), { hidden: true });
  const section = h("section", { id, hidden: true, tabIndex: -1, ariaLabel: title });
  document.querySelector("nav").append(entry);
  document.querySelector("main").append(section);
  return (...content) => {
    fill(section, h("h2", {}, title), content);
    entry.hidden = section.hidden = section.childNodes.length === 1;
  };
}
