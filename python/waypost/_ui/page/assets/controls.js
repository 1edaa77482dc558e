// The controls above a chart. Each shows a key of the address, and changes it.

// Returns the items that the address names under `key`, or else the first `usual` of them.
function chosenAmong(items, key, usual, most) {
  const named = address.getAll(key).flatMap((name) => items.find((item) => item.name === name) ?? []);
  return (named.length ? [...new Set(named)] : items.slice(0, usual)).slice(0, most);
}

// Returns the two different items that the address names as x and y, or else the first ones.
function chosenPair(items) {
  const named = (key, taken) => items.find((item) => item.name === address.get(key) && item !== taken);
  const x = named("x") ?? items.find((item) => item !== named("y"));
  return [x, named("y", x) ?? items.find((item) => item !== x)].filter(Boolean);
}

function menu(label, key, names, chosen) {
  const options = names.map((name) => new Option(name, name, false, name === chosen));
  const onchange = (event) => go({ [key]: event.target.value });
  return element("label", {}, `${label} `, element("select", { name: key, onchange }, ...options));
}

function checkbox(label, key) {
  const onchange = (event) => go({ [key]: event.target.checked && 1 });
  return element("label", {}, element("input", { type: "checkbox", name: key, checked: address.get(key) !== null, onchange }), ` ${label}`);
}

function checklist(noun, key, names, chosen, most) {
  const boxes = names.map((name) => {
    const checked = chosen.includes(name);
    const onchange = () => go({ [key]: checked ? chosen.filter((each) => each !== name) : [...chosen, name] });
    const disabled = checked ? chosen.length === 1 : chosen.length >= most;
    return element("label", {}, element("input", { type: "checkbox", name: key, value: name, checked, disabled, onchange }), ` ${name}`);
  });
  const summary = chosen.length === 1 ? chosen[0] : plural(chosen.length, noun);
  return element("details", { id: `${key}-list` }, element("summary", {}, summary), element("div", { className: "card" }, ...boxes));
}

const MOST_SMOOTHING = 0.99;
const chosenSmoothing = () => Math.min(Math.max(Number(address.get("smooth")) || 0, 0), MOST_SMOOTHING);

function smoothingSlider() {
  const onchange = (event) => go({ smooth: Number(event.target.value) || null });
  const range = { type: "range", name: "smooth", min: 0, max: MOST_SMOOTHING, step: 0.01, value: chosenSmoothing() };
  return element("label", {}, "smoothing ", element("input", { ...range, onchange }));
}

// Leaves the controls alone while they would be the same, since a live update would close a menu.
function showControls(host, controls) {
  const look = controls.map((control) => control.outerHTML).join() + address.choices;
  if (host.look === look) return;
  const open = host.querySelector("details[open]")?.id;
  const inputs = () => [...host.querySelectorAll("input, select")];
  const focused = inputs().indexOf(document.activeElement);
  host.look = look;
  host.replaceChildren(...controls);
  if (byId(open)) byId(open).open = true;
  inputs()[focused]?.focus();
}

document.addEventListener("pointerdown", (event) => {
  for (const list of document.querySelectorAll("details[open]")) list.open = list.contains(event.target);
});
