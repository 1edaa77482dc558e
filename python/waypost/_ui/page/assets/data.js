// Decodes the data of src/views/page_data.h.
const POINT_KEYS = ["iteration", "seconds", "value"];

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

function parseData(json) {
  const data = JSON.parse(json);
  if (json.includes('{"$')) untagged(data);
  for (const metric of data.charts?.metrics ?? []) {
    metric.column = data.metrics.columns.find((column) => column.name === metric.name);
  }
  return data;
}

// An average in which a point's weight falls by `keep` for each iteration since it was reported, so
// that it does not depend on how often a trial reports. It starts afresh after a gap.
function smoothed(iterations, values, keep) {
  let [mean, weight] = [0, 0];
  return values.map((value, i) => {
    if (Number.isNaN(value)) {
      [mean, weight] = [0, 0];
      return value;
    }
    weight = 1 + (weight && weight * keep ** (iterations[i] - iterations[i - 1]));
    mean += (value - mean) / weight; // In this form a constant stays exactly what it is.
    return mean;
  });
}

// Returns the metric with the `curves` that the templates refer to, of the `drawn` trials alone.
function withCurves(metric, drawn, keep) {
  const { column } = metric;
  column.numbers ??= new Float32Array(bytesOf(column.points).buffer);
  const curves = { axes: column.axes, iteration: [], seconds: [], value: [] };
  let start = 0;
  column.counts.forEach((count, trial) => {
    POINT_KEYS.forEach((key, offset) => {
      const length = drawn.has(trial) ? count : 0;
      curves[key].push(Array.from({ length }, (_, i) => column.numbers[(start + i) * POINT_KEYS.length + offset]));
    });
    if (keep > 0) curves.value[trial] = smoothed(curves.iteration[trial], curves.value[trial], keep);
    start += count;
  });
  return { ...metric, curves };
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
