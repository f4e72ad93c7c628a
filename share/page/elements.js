// Building blocks of the page. Text from a profile only ever becomes a text node.

function h(description, properties = {}, ...children) {
  const [tag, ...classes] = description.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  const { style, ...rest } = properties;
  Object.assign(element, rest);
  Object.assign(element.style, style);
  fill(element, children);
  return element;
}

function fill(element, ...children) {
  const shown = children.flat(Infinity).filter((child) => child !== false && child != null);
  element.replaceChildren(...shown);
}

const hint = (...children) => h("p.hint", {}, children);
const button = (label, onclick, title = "") => h("button", { onclick, title }, label);
const swatch = (colour) => h("i", { style: { background: colour } });
const legend = (entries) =>
  h(
    ".legend",
    {},
    entries.map(([label, colour]) => h("span", {}, swatch(colour), label)),
  );

function rampLegend(hue, low, high) {
  const stops = indexes(6).map((stop) => css(rampColour(hue, stop / 5)));
  const style = { background: `linear-gradient(to right, ${stops})` };
  return [h("span", {}, low), h("i.ramp", { style }), h("span", {}, high)];
}

function choices(labels, onChoose, chosen = 0) {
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
  return h(".choices", {}, buttons);
}

function picker(label, options, onChoose) {
  const onchange = (event) => onChoose(event.target.selectedIndex);
  return h(
    "select",
    { ariaLabel: label, onchange },
    options.map((text) => h("option", {}, text)),
  );
}

const searchBox = (placeholder, onText) =>
  h("input", {
    type: "search",
    placeholder,
    ariaLabel: placeholder,
    oninput: (event) => onText(event.target.value.trim().toLowerCase()),
  });

// `onRank` gets null when the box is emptied.
const rankBox = (placeholder, ranks, onRank) =>
  h("input", {
    type: "number",
    min: 0,
    max: ranks - 1,
    placeholder,
    ariaLabel: placeholder,
    oninput: ({ target }) =>
      onRank(target.value === "" ? null : clamp(Math.floor(target.value), 0, ranks - 1)),
  });

// A column is [heading, value of a row, how to show the value]; without the last, it is text.
// Clicking a heading sorts by it.
function table(columns, items, shown = 10) {
  const rows = [...items];
  const body = h("tbody");
  const more = button("", () => {
    shown *= 5;
    show();
  });
  const cell = (row, [, value, format]) =>
    format ? h("td.number", {}, format(value(row), row)) : h("td", {}, value(row));
  function show() {
    fill(
      body,
      rows.slice(0, shown).map((row) =>
        h(
          "tr",
          {},
          columns.map((c) => cell(row, c)),
        ),
      ),
    );
    more.textContent = `Show more of ${count(rows.length)}`;
    more.hidden = rows.length <= shown;
  }
  const headings = columns.map(([label, value, format]) =>
    h(
      format ? "th.number" : "th",
      {
        onclick({ target }) {
          const sign = target.ariaSort === "descending" ? 1 : -1;
          headings.forEach((heading) => {
            heading.ariaSort = null;
          });
          target.ariaSort = sign > 0 ? "ascending" : "descending";
          rows.sort((a, b) => sign * ((value(a) > value(b)) - (value(a) < value(b))));
          show();
        },
      },
      label,
    ),
  );
  show();
  return h(".table", {}, h("table", {}, h("thead", {}, h("tr", {}, headings)), body), more);
}

function bar(share, colour, whisker) {
  const width = (part) => `${100 * (part || 0)}%`;
  return h(
    ".bar",
    {},
    h("i", { style: { width: width(share), background: colour ?? "" } }),
    whisker &&
      h("u", { style: { left: width(whisker[0]), width: width(whisker[1] - whisker[0]) } }),
  );
}

// Shows what `describe(x, y)` gives, a list of lines or nothing, beside the pointer.
function tooltip(element, describe) {
  const tip = document.getElementById("tip");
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
  for (const type of ["pointerleave", "pointerdown", "wheel"]) {
    element.addEventListener(
      type,
      () => {
        tip.hidden = true;
      },
      { passive: true },
    );
  }
  return element;
}

// Sections keep the order in which they were reserved, whenever they are filled.
function reserveSection(id, title) {
  const link = h("a", { href: `#${id}`, hidden: true }, title);
  const section = h("section", { id, hidden: true });
  document.querySelector("nav").append(link);
  document.querySelector("main").append(section);
  return (content) => {
    link.hidden = section.hidden = !content;
    fill(section, h("h2", {}, title), content);
  };
}
