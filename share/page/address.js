// What the page shows, kept in its address: "#timeline&from=100&to=900&rank=3". So a reload, a
// link and Back all bring back the same view. The bare word is the section, under the key "at".

const SETTLING_MS = 250;

function readAddress() {
  const pairs = [...new URLSearchParams(location.hash.slice(1))];
  return new Map(pairs.map(([key, value]) => (value === "" ? ["at", key] : [key, value])));
}

class Address {
  constructor() {
    Object.assign(this, { values: readAddress(), watchers: [], timer: null });
    addEventListener("popstate", () => {
      clearTimeout(this.timer);
      this.timer = null;
      this.adopt(readAddress());
    });
  }

  text(key) {
    return this.values.get(key) ?? "";
  }

  number(key) {
    return /^\d+$/.test(this.text(key)) ? +this.text(key) : null;
  }

  // Calls the listener now, and whenever one of the keys changes.
  watch(keys, listener) {
    this.watchers.push({ keys, listener });
    listener();
  }

  // For a change that may go on, as a drag or typing does. It enters the history once it rests.
  set(changes) {
    const entries = [...this.values, ...Object.entries(changes)];
    const values = [...new Map(entries)].filter(([, value]) => value !== null && value !== "");
    this.adopt(new Map(values.map(([key, value]) => [key, `${value}`])));
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.write(), SETTLING_MS);
  }

  // For a change that is a step of its own.
  go(changes) {
    if (this.timer !== null) this.write();
    this.set(changes);
    this.write();
  }

  adopt(values) {
    const before = this.values;
    this.values = values;
    for (const { keys, listener } of this.watchers) {
      if (keys.some((key) => before.get(key) !== values.get(key))) listener();
    }
  }

  write() {
    clearTimeout(this.timer);
    this.timer = null;
    const rest = new URLSearchParams([...this.values].filter(([key]) => key !== "at"));
    const hash = [encodeURIComponent(this.text("at")), `${rest}`].filter(Boolean).join("&");
    if (hash !== location.hash.slice(1)) history.pushState(null, "", `#${hash}`);
  }
}

export const address = new Address();
