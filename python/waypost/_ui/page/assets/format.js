const STATUS_WORDS = { TERMINATED: "finished", ERROR: "failed" };
const statusWord = (status) => STATUS_WORDS[status] ?? status.toLowerCase();
const grouped = (count) => String(count).replace(/\B(?=(\d{3})+$)/g, ",");
const plural = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

function short(value, digits = 4) {
  if (value === null) return "";
  if (typeof value !== "number" || !Number.isFinite(value)) return String(value);
  const size = Math.abs(value);
  if (Number.isInteger(value) && size < 1e9) return String(value);
  const rounded = Number(value.toPrecision(digits));
  return Math.abs(rounded) < 1e-4 || size >= 1e9 ? rounded.toExponential() : String(rounded);
}

function duration(seconds) {
  if (!(seconds >= 60) || seconds === Infinity) return `${seconds.toFixed(seconds < 10 ? 2 : 1)}s`;
  const minutes = Math.floor(seconds / 60);
  const padded = (number) => String(Math.floor(number % 60)).padStart(2, "0");
  return minutes < 60 ? `${minutes}m${padded(seconds)}s` : `${Math.floor(minutes / 60)}h${padded(minutes)}m`;
}

function readableBytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
  return `${(count / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}
