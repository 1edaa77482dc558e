// What the views share: the experiment, and what the user has chosen in it.
const about = JSON.parse(byId("about").textContent);
const isServed = "version" in about;
const state = { data: null, shown: [], selected: null, metric: null, brushes: new Map() };
const POINT_SIZE = 3; // Iteration, seconds and value.

function bytesOf(base64) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(base64);
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
}

// Replaces the tags that stand for values which JSON lacks, in place.
function untagged(value) {
  if (value === null || typeof value !== "object") return value;
  if ("$float" in value) return { nan: NaN, inf: Infinity, "-inf": -Infinity }[value.$float];
  if ("$text" in value) return new TextDecoder().decode(bytesOf(value.$text));
  for (const key of Array.isArray(value) ? value.keys() : Object.keys(value)) {
    if (typeof value[key] === "object") value[key] = untagged(value[key]);
  }
  return value;
}

function loadData(json) {
  const data = JSON.parse(json);
  if (json.includes('{"$')) untagged(data);
  data.trials.forEach((trial, index) => {
    trial.index = index;
    trial.status = statusWord(trial.status);
    // A default name only repeats the trainable's name and the id, so it is not shown.
    trial.label = trial.name.endsWith(`_${trial.id}`) ? trial.id : trial.name;
  });
  data.metricColumns = data.metrics.columns.map((metric) => ({
    ...metric,
    key: `metric ${metric.name}`,
    value: (trial) => metric.last[trial.index],
  }));
  data.parameterColumns = data.parameters.map((name, place) => ({
    name,
    key: `parameter ${name}`,
    value: (trial) => trial.parameters[place],
  }));
  data.curveColumns = data.metricColumns.filter((metric) => metric.points);
  state.data = data;
  if (!data.trials[state.selected]) state.selected = null;
  chooseMetric(state.metric?.name);
}

function chooseMetric(name) {
  const { curveColumns } = state.data;
  state.metric = curveColumns.find((metric) => metric.name === name) ?? curveColumns[0] ?? null;
}

// A metric's points are decoded when it is first drawn.
function curveOf(metric, trial) {
  if (!metric.curves) {
    const numbers = new Float32Array(bytesOf(metric.points).buffer);
    let end = 0;
    metric.curves = metric.counts.map((count) => numbers.subarray(end, (end += count * POINT_SIZE)));
  }
  return metric.curves[trial.index];
}

// The trials that pass the filter, best first by the objective, else by the metric on show.
function rankedTrials() {
  const metric = state.data.mode ? state.data.metricColumns[0] : state.metric;
  const score = (trial) => (Math.abs(metric.value(trial)) === Infinity ? null : metric.value(trial));
  return metric ? sortedBy(state.shown, score, state.data.mode !== "min") : state.shown;
}

// Missing values and NaN come last in both orders.
function sortedBy(items, valueOf, descending) {
  const kindOf = (value) => (value === null || Number.isNaN(value) ? 2 : Number(typeof value === "string"));
  const sign = descending ? -1 : 1;
  return items
    .map((item) => ({ item, value: valueOf(item) }))
    .sort((a, b) => kindOf(a.value) - kindOf(b.value) || sign * ((a.value > b.value) - (a.value < b.value)))
    .map(({ item }) => item);
}

// `what` is "filter" or "selection".
const announce = (what) => document.dispatchEvent(new Event(`${what}-changed`));

function select(index) {
  state.selected = index;
  announce("selection");
}
