const COMPARISONS = {
  "<": (a, b) => a < b,
  "<=": (a, b) => a <= b,
  ">": (a, b) => a > b,
  ">=": (a, b) => a >= b,
  "=": (a, b) => a === b,
  "!=": (a, b) => a !== b,
};

// In quotes, a backslash keeps the next character as it is.
const termsOf = (query) => query.match(/(?:"(?:\\.|[^"\\])*"|\s*[<>=!]*[<>=]\s*|[^\s"])+/g) ?? [];
const unquoted = (text) => text.replace(/"((?:\\.|[^"\\])*)"/g, (_, inner) => inner.replace(/\\(.)/g, "$1"));
const quoted = (text) => (/^[\w./+-]+$/.test(text) ? text : `"${text.replace(/["\\]/g, "\\$&")}"`);

// Splits `name OPERATOR a|b` into its parts, which are undefined for any other term.
function parseTerm(term) {
  const [, name, operator, rest] = term.match(/^((?:"(?:\\.|[^"\\])*"|[^"])+?)\s*(<=|>=|!=|<|>|=)\s*(.*)$/) ?? [];
  return { name: name && unquoted(name), operator, wanted: rest?.match(/(?:"(?:\\.|[^"\\])*"|[^|"])+/g)?.map(unquoted) };
}

function wordTest(word) {
  const wanted = word.toLowerCase();
  return (trial) => {
    trial.words ??= [trial.id, trial.name, statusText(trial), trial.error, ...trial.parameters].join("\n").toLowerCase();
    return trial.words.includes(wanted);
  };
}

function termTest(term, columns) {
  const { name, operator, wanted } = parseTerm(term);
  const column = columns.find((each) => each.name === name);
  if (!column) return wordTest(unquoted(term));
  if (!wanted) return () => true; // The term is still being typed.
  const compare = COMPARISONS[operator];
  return (trial) => {
    const value = column.value(trial);
    const passes = (text) => {
      if (value === null) return !/[<>]/.test(operator) && compare("none", text.toLowerCase());
      if (typeof value === "number" && !/^-?(nan|infinity)$/i.test(text)) return compare(value, Number(text));
      return compare(String(value).toLowerCase(), text.toLowerCase());
    };
    return operator === "!=" ? wanted.every(passes) : wanted.some(passes);
  };
}

// A trial is shown if it passes every term.
function applyFilter() {
  const columns = trialColumns();
  const tests = termsOf(address.get("filter") ?? "").map((term) => termTest(term, columns));
  for (const trial of state.data.trials) trial.isShown = tests.every((test) => test(trial));
  state.shown = state.data.trials.filter((trial) => trial.isShown);
}

// Replaces the filter's terms for a column with ones that these values, and those between, pass.
function filterTo(name, values, isCategory) {
  const others = termsOf(address.get("filter") ?? "").filter((term) => parseTerm(term).name !== name);
  const numbers = values.filter(Number.isFinite).sort((a, b) => a - b);
  const terms = isCategory || numbers[0] === numbers.at(-1)
    ? [`${quoted(name)}=${[...new Set(values)].map((value) => quoted(String(value ?? "None"))).join("|")}`]
    : [`${quoted(name)}>=${roundedAway(numbers[0], -1)}`, `${quoted(name)}<=${roundedAway(numbers.at(-1), 1)}`];
  address.set({ filter: [...others, ...terms].join(" ") });
}

// Shortens a bound to four digits, in the direction that keeps the number within it.
function roundedAway(number, direction) {
  const rounded = Number(number.toPrecision(4));
  if (Number.isInteger(number)) return number;
  const step = 10 ** (Math.floor(Math.log10(Math.abs(number))) - 3);
  return (rounded - number) * direction >= 0 ? rounded : Number((rounded + direction * step).toPrecision(4));
}
