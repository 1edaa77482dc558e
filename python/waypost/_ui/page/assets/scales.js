// A scale places a value between 0 and 1, or at NaN if it has no place.
function numericScale(low, high, isLog = false) {
  const [forward, back] = isLog ? [Math.log10, (x) => 10 ** x] : [(x) => x, (x) => x];
  let [start, end] = low <= high ? [forward(low), forward(high)] : [0, 1];
  if (start === end) [start, end] = [start - 1, end + 1];
  return {
    place: (value) => (Number.isFinite(value) && (value > 0 || !isLog) ? (forward(value) - start) / (end - start) : NaN),
    valueAt: (fraction) => back(start + fraction * (end - start)),
    ticks(count, leastStep = 0) {
      if (isLog && end - start >= 2) return roundNumbers(start, end, count, 1).map(back);
      return roundNumbers(back(start), back(end), count, leastStep);
    },
  };
}

function categoryScale(values) {
  const places = new Map(values.map((value, i) => [value, values.length > 1 ? i / (values.length - 1) : 0.5]));
  return {
    values,
    place: (value) => places.get(value) ?? NaN,
    ticks: (count) => values.filter((_, i) => i % Math.ceil(values.length / count) === 0),
  };
}

function roundNumbers(low, high, count, leastStep) {
  const rough = (high - low) / count;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(leastStep, unit * [1, 2, 5, 10].find((factor) => factor * unit * 1.3 >= rough));
  const first = Math.ceil(low / step);
  const length = Math.min(Math.floor(high / step) - first + 1, 4 * count);
  return Array.from({ length }, (_, i) => (first + i) * step);
}

class Extent {
  low = Infinity;
  high = -Infinity;

  add(value) {
    if (value < this.low) this.low = value;
    if (value > this.high) this.high = value;
  }
}

// Gives the colour for a rank among `count`, the best being 0.
function rankColors(count) {
  const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
  const [better, worse] = [channels(themeColor("better")), channels(themeColor("worse"))];
  return (rank) => {
    const share = (rank / Math.max(count - 1, 1)) ** 0.6;
    return `rgb(${better.map((channel, i) => Math.round(channel + (worse[i] - channel) * share))})`;
  };
}
