// Tables, and the sections that the page shares with the terminal. A cell is a text, or
// {text, value, extremes, link, target} as runtime/report/layout.hpp describes it.

import { bar, button, fill, h, link } from "./elements.js";
import { count, duration, largest } from "./format.js";

// What a cell's link does, by its kind. A kind whose view the profile lacks is absent.
export const cellLinks = new Map();

export const timeCell = (value) => ({ text: duration(value), value });
export const countCell = (value) => ({ text: count(value), value });
export const linkCell = (kind, text) => ({ text, link: kind, target: text });

const textOf = (cell) => cell.text ?? cell;

function contentOf(cell) {
  if (!cellLinks.has(cell.link)) return textOf(cell);
  const [section, changes] = cellLinks.get(cell.link);
  return link(cell.text, section, () => changes(cell.target));
}

function compareCells(a, b) {
  if (a.value === undefined && b.value === undefined) {
    return textOf(a).localeCompare(textOf(b), "en", { numeric: true });
  }
  return (a.value ?? 0) - (b.value ?? 0);
}

// A table that is wider than its place becomes a list of labelled figures, so nothing is cut off.
function fit(holder) {
  holder.classList.remove("stacked");
  holder.classList.toggle("stacked", holder.scrollWidth > holder.clientWidth + 1);
  holder.fittedWidth = holder.clientWidth;
}

const widths = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (!target.isConnected) widths.unobserve(target);
    else if (target.fittedWidth !== target.clientWidth) requestAnimationFrame(() => fit(target));
  }
});

export const fitTables = () => document.querySelectorAll(".table").forEach(fit);

// A bar stands beside the column of means, or beside `barColumn`.
export function table({ alignment, titles, rows: given, barColumn }, shown = 8) {
  const rows = [...given];
  const barred = barColumn ?? rows[0].findIndex((cell) => cell.extremes);
  const longest =
    barred < 0
      ? 0
      : largest(rows.map((row) => row[barred].extremes?.[1] ?? row[barred].value ?? 0));
  const kindOf = (column) => (alignment[column] === "r" ? ".number" : "");
  const drawCell = (cell, column) => {
    const element = h(`td${kindOf(column)}`, {}, contentOf(cell));
    element.dataset.title = titles[column];
    return element;
  };
  const drawBar = ({ value, extremes }) =>
    h(
      "td.share",
      { ariaHidden: true },
      bar(
        value / longest,
        null,
        extremes?.map((end) => end / longest),
      ),
    );

  const body = h("tbody");
  const more = button(`Show more of ${count(rows.length)}`, () => {
    const first = shown;
    shown *= 5;
    show();
    Object.assign(body.children[first], { tabIndex: -1 }).focus({ preventScroll: true });
    fit(holder);
  });
  function show() {
    fill(
      body,
      rows
        .slice(0, shown)
        .map((row) => h("tr", {}, row.map(drawCell), barred >= 0 && drawBar(row[barred]))),
    );
    more.hidden = rows.length <= shown;
  }
  function sortBy(column) {
    const sign = headings[column].ariaSort === "descending" ? 1 : -1;
    for (const heading of headings) heading.ariaSort = null;
    headings[column].ariaSort = sign > 0 ? "ascending" : "descending";
    rows.sort((a, b) => sign * compareCells(a[column], b[column]));
    show();
  }
  const headings = titles.map((title, column) =>
    h(
      `th${kindOf(column)}`,
      { scope: "col" },
      title && button(title, () => sortBy(column), "Sort"),
    ),
  );
  show();
  const head = h("thead", {}, h("tr", {}, headings, barred >= 0 && h("td.share")));
  const holder = h(".table", {}, h("table", {}, head, body), more);
  widths.observe(holder);
  return holder;
}

// The terminal's sections on one topic.
export function sectionsOn(sections, topic, shown = 8) {
  const drawBlock = (block) =>
    block.rows ? table(block, shown) : h(block.indent > 2 ? "p.frame" : "p", {}, block.text);
  return sections
    .filter((section) => section.topic === topic)
    .map(({ title, blocks }) => h(".part", {}, title && h("h3", {}, title), blocks.map(drawBlock)));
}
