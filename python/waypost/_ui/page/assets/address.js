// The view is kept in the address, as #/VIEW?key=value, so that it can be sent or reloaded. The
// slash is there because the browser would otherwise scroll to the element with that id.
const address = {
  view: "",
  choices: new URLSearchParams(),

  read() {
    const [, view = "", query = ""] = location.hash.match(/^#\/([^?]*)\??(.*)$/) ?? [];
    Object.assign(this, { view, choices: new URLSearchParams(query) });
  },

  get: (key) => address.choices.get(key),
  getAll: (key) => address.choices.getAll(key),

  // A value may be a list. Null, false and "" remove the key.
  set({ view = this.view, ...choices }) {
    this.view = view;
    for (const [key, values] of Object.entries(choices)) {
      this.choices.delete(key);
      for (const value of [values].flat()) if (value || value === 0) this.choices.append(key, value);
    }
    const query = String(this.choices);
    history.replaceState(null, "", `#/${view}${query && "?"}${query}`);
  },
};
address.read();

// Changes the view, and has the page drawn again.
function go(choices) {
  address.set(choices);
  document.dispatchEvent(new Event("view-changed"));
}
