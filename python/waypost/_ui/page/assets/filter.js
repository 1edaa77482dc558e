const COMPARISONS = {
  "<": (a, b) => a < b,
  "<=": (a, b) => a <= b,
  ">": (a, b) => a > b,
  ">=": (a, b) => a >= b,
  "=": (a, b) => a === b,
  "!=": (a, b) => a !== b,
};

function wordTest(word) {
  const wanted = word.toLowerCase();
  return (trial) => {
    trial.words ??= [trial.id, trial.name, trial.status, trial.error, ...trial.parameters].join("\n").toLowerCase();
    return trial.words.includes(wanted);
  };
}

function termTest(term, columns) {
  const [, name, operator, wanted] = term.match(/^(.+?)(<=|>=|!=|<|>|=)(.*)$/) ?? [];
  const column = columns.find((each) => each.name === name);
  if (!column) return wordTest(term);
  if (!wanted) return () => true; // The term is still being typed.
  const compare = COMPARISONS[operator];
  return (trial) => {
    const value = column.value(trial);
    if (value === null) return operator === "!=";
    if (typeof value === "number") return compare(value, Number(wanted));
    return compare(String(value).toLowerCase(), wanted.toLowerCase());
  };
}

// A trial is shown if it passes every term of the query and every range on an axis.
function applyFilter(query) {
  const columns = trialColumns();
  const terms = query.replace(/\s*(<=|>=|!=|<|>|=)\s*/g, "$1").match(/(?:"[^"]*"|[^\s"])+/g) ?? [];
  const tests = terms.map((term) => termTest(term.replaceAll('"', ""), columns));
  for (const [key, brush] of state.brushes) {
    const column = columns.find((each) => each.key === key);
    if (column) tests.push((trial) => brush.accepts(column.value(trial)));
  }
  for (const trial of state.data.trials) trial.isShown = tests.every((test) => test(trial));
  state.shown = state.data.trials.filter((trial) => trial.isShown);
}
