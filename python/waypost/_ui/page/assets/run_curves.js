// The curves of a manager's run, for its own page and for an overlay. See src/views/run_reader.h.
const isRun = (data) => "attempts" in data;

function runState({ state, detail }) {
  return { signalled: `stopped by ${detail}`, idle: "not running" }[state] ?? state;
}

// Returns the column with the `x` and `y` that the template refers to. A long curve is thinned, so
// it is smoothed by points rather than by steps.
function runCurve(column, across, keep) {
  const { curves } = withCurves({ column }, new Set([0]), 0);
  const [values] = curves.value;
  const y = keep > 0 ? smoothed([...values.keys()], values, keep) : values;
  return { ...column, x: curves[across === "seconds" ? "seconds" : "iteration"][0], y, mode: y.length > 50 ? "lines" : "lines+markers" };
}
