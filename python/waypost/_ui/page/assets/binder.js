// Fills in a chart's template. _charts/templates.yaml describes the forms, and binder.py mirrors this.
const templates = JSON.parse(byId("templates").textContent);

// `isDrawn(trial, trace)` can leave trials out.
function bindFigure(chart, scope, isDrawn) {
  const named = new Set();
  const traces = bind(chart.data, scope).map((trace) => (trace.$trials ? withTrials(trace, isDrawn) : trace));
  const data = traces.filter(Boolean);
  for (const trace of data.filter((each) => each.name)) {
    Object.assign(trace, { legendgroup: trace.name, showlegend: !named.has(trace.name) });
    named.add(trace.name);
  }
  // Plotly writes into a layout, and parts of this one belong to the data.
  return { data, layout: structuredClone(bind(chart.layout, scope)) };
}

const lookUp = (path, scope) => path.split(".").reduce((found, key) => found[key], scope);

function bind(node, scope) {
  if (typeof node === "string") {
    const filled = node.replace(/\$\{(.+?)\}/g, (_, path) => lookUp(path, scope));
    return /^\$\w/.test(node) ? lookUp(filled.slice(1), scope) : filled;
  }
  if (Array.isArray(node)) return node.flatMap((each) => expand(each, scope));
  if (node === null || typeof node !== "object") return node;
  const entries = Object.entries(node).map(([key, value]) => [key[0] === "$" ? key : bind(key, scope), bind(value, scope)]);
  const { $merge = [], ...bound } = Object.fromEntries(entries);
  return Object.assign(bound, ...$merge);
}

function expand(node, scope) {
  if (!node?.$do) return [bind(node, scope)];
  return bind(node.$in ?? [{}], scope).flatMap((item, place) => {
    const inner = { ...scope, [node.$for ?? ""]: { ...item, place, suffix: place ? place + 1 : "" } };
    Object.assign(inner, bind(node.$let ?? {}, inner));
    return bind(node.$if ?? [], inner).every((value) => value && value.length !== 0) ? bind(node.$do, inner) : [];
  });
}

function withTrials({ $trials: [first, ...others], $except = [], $lines, $points, ...trace }, isDrawn) {
  const [required, excluded] = [others.map((list) => new Set(list)), new Set($except.flat())];
  for (const key in $lines ?? $points) trace[key] = [];
  for (const trial of first) {
    if (!isDrawn(trial, trace) || excluded.has(trial) || !required.every((set) => set.has(trial))) continue;
    for (const [key, values] of $lines ? lineOf($lines, trial) : pointOf($points, trial)) trace[key].push(...values);
  }
  return trace.x.length ? trace : null;
}

const listed = (cell) => (Array.isArray(cell) ? cell : [cell]);

function pointOf(columns, trial) {
  const cells = Object.entries(columns).map(([key, column]) => [key, listed(column[trial]).slice(-1)]);
  return cells.some(([, [value = null]]) => value === null) ? [] : cells;
}

function lineOf(fields, trial) {
  const cellsOf = (parts) => parts.flatMap((part) => (Array.isArray(part) ? part[trial] : part));
  const { length } = cellsOf(fields.x);
  // The null is the gap before the next trial's line.
  const finished = (values) => [...(values.length === 1 ? Array(length).fill(values[0]) : values), null];
  return length ? Object.entries(fields).map(([key, parts]) => [key, finished(cellsOf(parts))]) : [];
}
