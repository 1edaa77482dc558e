// The page of a storage path: its experiments, and one chart with the chosen ones overlaid.
const OVERLAID = ["history", "curves", "pareto"]; // Their axes mean the same in every experiment.
const EXPERIMENT_COLORS = ["#2f74e0", "#e2590b", "#14996b", "#b0479f", "#b58900", "#0ea5c0", "#d6336c", "#7b8494"];
const loaded = new Map(); // By name, the data of each chosen experiment, and its version.
let experiments = JSON.parse(byId("data").textContent);

const chosenExperiments = () => address.getAll("show").flatMap((name) => experiments.find((each) => each.name === name && !each.problem) ?? []);
const colorOf = (experiment) => EXPERIMENT_COLORS[chosenExperiments().indexOf(experiment) % EXPERIMENT_COLORS.length];

function toggle({ name }) {
  const names = address.getAll("show");
  go({ show: names.includes(name) ? names.filter((each) => each !== name) : [...names, name] });
}

const plot = new Plot(byId("chart"), {
  click: ({ points: [{ data, customdata }] }) => Number.isInteger(customdata) && location.assign(`${data.meta.url}#/?trial=${customdata}`),
});
const table = new VirtualTable(byId("experiments"), { isSelected: (each) => chosenExperiments().includes(each), onChoose: toggle });

function drawList() {
  const box = (each) => {
    const properties = { type: "checkbox", checked: chosenExperiments().includes(each), disabled: Boolean(each.problem), ariaLabel: `Overlay ${each.name}` };
    return styled(element("input", properties), { accentColor: colorOf(each) });
  };
  const link = (each) => element("a", { href: each.url, title: each.name, onclick: (event) => event.stopPropagation() }, each.name);
  const status = (each) => each.problem ?? (each.live ? "live" : each.state ? runState(each) : "not running");
  const runs = experiments.filter((each) => each.state).length;
  const searches = experiments.length - runs;
  byId("counts").textContent = [(searches || !runs) && plural(searches, "experiment"), runs && plural(runs, "run")].filter(Boolean).join(" · ");
  const counts = [...(searches ? ["trials", "failed"] : []), ...(runs ? ["saved step"] : [])];
  table.show([
    { name: "overlay", width: 80, render: box },
    { name: "experiment", value: (each) => each.name, render: link },
    { name: "state", value: status, className: (each) => (each.problem || ["failed", "killed"].includes(each.state) ? "failed" : each.live ? "running" : "") },
    ...[...counts, "metric", "best"].map((name) => ({ name, value: (each) => each[name] ?? null })),
  ], experiments, "There is no experiment here now.");
}

// A run has only curves.
function figureForRun(experiment, kind, [name]) {
  const column = loaded.get(experiment.name).data.curves.columns.find((each) => each.name === name);
  if (kind !== "curves" || !column) return null;
  const theme = { ...chartTheme(), finished: colorOf(experiment) };
  const options = { rows: 1, columns: 1, across: "step", scale: "linear" };
  const figure = bindFigure(templates.run, { metrics: [runCurve(column, "step", chosenSmoothing())], options, restarts: [], saves: [], theme });
  for (const trace of figure.data) Object.assign(trace, { name: experiment.title, showlegend: true, meta: { url: experiment.url } });
  return { ...figure, metrics: [{ column }], offScale: 0 };
}

// The experiment's own chart, in one colour and under one name.
function figureFor(experiment, kind, names, share) {
  if (isRun(loaded.get(experiment.name).data)) return figureForRun(experiment, kind, names);
  const { trials, metrics: all } = loaded.get(experiment.name).data.charts;
  let metrics = names.map((name) => all.find((metric) => metric.name === name));
  if (metrics.includes(undefined)) return null;
  const drawn = sampleOf(new Set(trials.index), Math.ceil((kind === "curves" ? MOST_LINES : MOST_DOTS) * share), metrics[0].ranked, trials.leaders);
  if (kind === "curves") metrics = metrics.map((metric) => withCurves(metric, drawn, chosenSmoothing()));
  const color = colorOf(experiment);
  const theme = { ...chartTheme(), bands: [`${color}40`, `${color}70`, `${color}b0`] };
  for (const key of ["mark", "finished", "unfinished", "stopped", "infeasible", "failed", "off_scale"]) theme[key] = color;
  const options = { rows: 1, columns: 1, across: "iteration", scale: "linear" };
  const figure = bindFigure(templates.charts[kind], { trials, metrics, params: [], selected: [], theme, options }, (trial) => drawn.has(trial));
  // Those lie just beyond their own experiment's scale, where they would pass for another's values.
  const offScale = kind === "curves" ? [] : metrics.flatMap((metric) => metric.off_scale);
  figure.data = figure.data.filter((trace) => trace.name !== "off the scale");
  for (const trace of figure.data) {
    trace.hovertemplate &&= trace.hovertemplate.replace("<extra>", () => `<br>${experiment.title}, ${trace.name}<extra>`);
    Object.assign(trace, { legendgroup: experiment.url, showlegend: false, meta: { url: experiment.url } });
  }
  figure.data.push({ type: "scatter", mode: "lines", x: [null], y: [null], name: experiment.title, legendgroup: experiment.url, line: { color, width: 3 } });
  return { ...figure, metrics, offScale: new Set(offScale).size, isSample: drawn.size < trials.index.length };
}

// An axis is logarithmic only if it is for every experiment, and covers all their ordinary curves.
function sharedLayout(figures, kind) {
  const { layout } = figures[0];
  for (const key of ["xaxis", "yaxis"]) {
    const isLog = figures.every((figure) => figure.layout[key].type === "log");
    layout[key] = { title: layout[key].title, type: isLog ? "log" : "linear", minorloglabels: "complete" };
  }
  if (kind === "curves" && figures.some(({ metrics }) => metrics[0].column.axes.linear.cut)) {
    const ends = figures.flatMap(({ metrics }) => metrics[0].column.axes.linear.range);
    layout.yaxis.range = [Math.min(...ends), Math.max(...ends)];
  }
  return layout;
}

function drawOverlay() {
  const chosen = chosenExperiments().filter(({ name }) => loaded.has(name));
  const charts = chosen.map(({ name }) => loaded.get(name).data).map((data) => (isRun(data) ? { metrics: data.curves.columns } : data.charts));
  const hasRuns = chosen.length ? chosen.some((each) => each.state) : experiments.every((each) => each.state);
  const kinds = hasRuns ? ["curves"] : OVERLAID.filter((kind) => kind !== "pareto" || charts.some((each) => each.objectives > 1));
  const kind = [address.view, charts[0]?.opening === "pareto" && "pareto", "history", "curves"].find((each) => kinds.includes(each));
  drawTabs(new Map(kinds.map((each) => [each, templates.charts[each].title])), kind);

  const offered = [...new Set(charts.flatMap((each) => each.metrics.map(({ name }) => name)))];
  const items = offered.map((name) => ({ name }));
  const names = (kind === "pareto" ? chosenPair(items) : chosenAmong(items, "metric", 1, 1)).map(({ name }) => name);
  const keys = kind === "pareto" ? [["across", "x"], ["up", "y"]] : [["metric", "metric"]];
  const menus = names.map((name, i) => menu(...keys[i], offered, name));
  showControls(byId("controls"), kind === "curves" ? [...menus, smoothingSlider()] : menus);

  const all = chosen.map((each) => (names.length === keys.length ? figureFor(each, kind, names, 1 / chosen.length) : null));
  const figures = all.filter(Boolean);
  const layout = figures.length ? sharedLayout(figures, kind) : {};
  const lacking = chosen.filter((_, i) => !all[i]).map(({ name }) => name);
  const offScale = figures.reduce((sum, figure) => sum + figure.offScale, 0);
  byId("chart-note").textContent = [
    offScale && `Off the scale, and not drawn: ${plural(offScale, "trial")}.`,
    lacking.length && `Without ${names.join(" and ") || "a metric"}, and so not drawn: ${lacking.join(", ")}.`,
    figures.some((figure) => figure.isSample) && "Of a large experiment, the best trials and an even sample of the rest are drawn.",
    layout.yaxis?.range && "The range leaves out the extremes of some curves.",
    figures.some(({ metrics }) => metrics[0].ranked) && "Click a trial to open it.",
  ].filter(Boolean).join(" ");
  const figure = { data: figures.flatMap(({ data }) => data), layout };
  const emptyText = chosen.length ? "No number has been reported." : chosenExperiments().length ? "Reading…" : "Choose experiments below to overlay them.";
  plot.show(figure, JSON.stringify([kind, names]), emptyText);
}

// Returns whether the experiment has changed.
async function load({ name, url }) {
  const response = await ask(`${url}data`, { "If-None-Match": loaded.get(name)?.tag ?? "" });
  if (response.ok) loaded.set(name, { data: parseData(await response.text()), tag: response.headers.get("ETag") });
  return response.ok;
}

let isStale = false;
async function update() {
  const rows = await (await ask("data")).json();
  const changes = await Promise.all(chosenExperiments().map(load));
  isStale ||= changes.includes(true) || JSON.stringify(rows) !== JSON.stringify(experiments);
  if (!isStale || isUserBusy()) return;
  [experiments, isStale] = [rows, false];
  drawPage();
}

function drawPage() {
  for (const name of loaded.keys()) if (!address.getAll("show").includes(name)) loaded.delete(name);
  drawList();
  drawOverlay();
  const missing = chosenExperiments().filter(({ name }) => !loaded.has(name));
  if (missing.length) Promise.all(missing.map(load)).then(drawOverlay, (error) => showProblem(error.message));
}

startPage(drawPage);
keepDoing(update);
