// The page of a manager's run: its curves, its checkpoints, and each time that it was started.
const USUAL_CURVES = 4;
const MOST_CURVES = 8;
const RUN_SUBPLOT_WIDTH = 440;
const RUN_SUBPLOT_HEIGHT = 230;
const MOST_MARKS = 60; // More lines than this would hide the curves.
let run = parseData(byId("data").textContent);

const plot = new Plot(byId("chart"));
const plainTable = (id) => new VirtualTable(byId(id), { isSelected: () => false, onChoose() {} });
const [checkpointTable, startTable] = [plainTable("checkpoints"), plainTable("starts")];
const chosenCurves = () => {
  const scoreFirst = sortedBy(run.curves.columns, ({ name }) => Number(name !== run.metric));
  return chosenAmong(scoreFirst, "metric", USUAL_CURVES, MOST_CURVES);
};
const metricTable = new VirtualTable(byId("metrics"), {
  isSelected: (metric) => chosenCurves().some(({ name }) => name === metric.name),
  onChoose: ({ name }) => go({ metric: name }),
});

const shownTime = (seconds) => (seconds === null ? "" : new Date(seconds * 1000).toLocaleString("sv"));
const timeColumn = (name, key) => ({ name, value: (each) => each[key], text: (each) => shownTime(each[key]) });
const sizeColumn = (name, key) => ({ name, value: (each) => each[key], text: (each) => readableBytes(each[key]) });
const checkpointTitle = ({ name, step }) => (step === null ? name : `step ${grouped(step)}`);
const soundCheckpoints = () => run.checkpoints.filter(({ damaged }) => !damaged);

function drawProgress() {
  const { step, planned_steps: planned, steps_per_second: rate, seconds_left: left, unsaved_steps: unsaved } = run;
  const [newest, best] = [soundCheckpoints().at(-1), run.checkpoints.find((each) => each.best)];
  const isRunning = run.state === "running";
  const restarts = Math.max(run.attempts.length - 1, 0);
  byId("state").textContent = isRunning ? (isServed ? "live" : "was running") : runState(run);
  byId("counts").textContent = [run.state === "failed" && run.detail, restarts && `restarted ${plural(restarts, "time")}`].filter(Boolean).join(" · ");
  const damage = run.damage.length ? `${run.damage.join(" ")} Run waypost repair on the directory.` : "";
  Object.assign(byId("damage"), { hidden: !damage, textContent: damage });

  const speed = rate && (rate >= 1 ? `${short(rate, 3)} steps/s` : `${duration(1 / rate)} a step`);
  const cost = unsaved ? `; ${isRunning ? "a kill would cost" : "a resume repeats"} ${plural(unsaved, "step")}` : "";
  const tiles = [
    step !== null && [grouped(step), planned ? `of ${plural(planned, "step")} (${Math.floor((100 * step) / planned)}%)` : "steps done"],
    run.seconds && [duration(run.seconds), "of training"],
    speed && [speed, left ? `about ${duration(left)} left` : "at its last reports"],
    [newest ? checkpointTitle(newest) : "none", `newest checkpoint${cost}`],
    best && [short(best.score), `best ${run.metric}, ${checkpointTitle(best)}`],
    [readableBytes(run.used), `used by ${plural(run.checkpoints.length, "checkpoint")}`],
  ];
  byId("progress").replaceChildren(...tiles.filter(Boolean).map((each) => tile(...each)));
}

function drawCurves() {
  const { columns, omitted } = run.curves;
  const chosen = chosenCurves();
  const across = address.get("across") === "seconds" ? "seconds" : run.across;
  const grid = subplotGrid(chosen.length, (byId("chart-frame").clientWidth * LEAST_SUBPLOT_WIDTH) / RUN_SUBPLOT_WIDTH);
  const options = { ...grid, across, scale: address.get("log") ? "log" : "linear" };
  const marksAt = (steps) => (across === "step" && steps.length <= MOST_MARKS ? steps.map((step) => ({ step })) : []);
  const restarts = marksAt([...new Set(run.attempts.slice(1).map((each) => each.first_step))]);
  const saves = run.reports && across === "step" ? soundCheckpoints().filter(({ step }) => step !== null) : [];
  const metrics = chosen.map((column) => runCurve(column, across, chosenSmoothing()));
  const figure = bindFigure(templates.run, { metrics, options, restarts, saves: saves.map(({ step }) => step), zeros: saves.map(() => 0), theme: chartTheme() });

  const names = (items) => items.map(({ name }) => name);
  const controls = [checklist("metric", "metric", names(columns), names(chosen), MOST_CURVES), menu("by", "across", [run.across, "seconds"], across)];
  showControls(byId("controls"), chosen.length ? [...controls, smoothingSlider(), checkbox("log", "log")] : []);
  const thinned = chosen.find((column) => column.thinned);
  byId("chart-note").textContent = [
    chosen.length && !run.reports && "Nothing was reported, so these are the metrics of the checkpoints that are kept.",
    restarts.length && "A dotted line marks a step that a restart continued from.",
    thinned && `Curves are thinned to ${grouped(thinned.limit)} points, keeping their ends and extremes.`,
    omitted && `Not drawn: ${plural(omitted, "more metric")}.`,
  ].filter(Boolean).join(" ");
  styled(byId("chart"), { minHeight: `${grid.rows > 1 ? grid.rows * RUN_SUBPLOT_HEIGHT : 0}px` });
  plot.show(figure, JSON.stringify([names(chosen), options]), templates.run.empty);
  metricTable.show([
    { name: "metric", value: (each) => each.name },
    { name: "latest", value: (each) => each.value },
    { name: `at ${run.across}`, value: (each) => each.step },
  ], run.latest, "Nothing has been reported.");
}

function drawCheckpoints() {
  checkpointTable.show([
    { name: "checkpoint", value: (each) => each.name },
    { name: "step", value: (each) => each.step, text: (each) => short(each.step) + (each.mid_step ? "+" : "") },
    timeColumn("saved", "time"),
    sizeColumn("size", "bytes"),
    sizeColumn("shared", "shared_bytes"),
    ...(run.metric ? [{ name: run.metric, key: "score", value: (each) => each.score, text: (each) => (each.best ? "★ " : "") + short(each.score) }] : []),
    { name: "why", value: (each) => `${each.deleted ? "due for deletion" : "kept"}: ${each.reason}` },
  ], run.checkpoints.toReversed(), "There is no checkpoint.");
}

function drawStarts() {
  const outcome = (each) => (each.state === "failed" ? `failed with ${each.detail}` : runState(each));
  const className = ({ state }) => ({ killed: "failed", signalled: "paused" })[state] ?? state;
  startTable.show([
    timeColumn("started", "started"),
    timeColumn("ended", "ended"),
    { name: "from step", value: (each) => each.first_step },
    { name: "to step", value: (each) => each.last_step },
    ...["host", "ranks"].map((name) => ({ name, value: (each) => each[name] })),
    { name: "outcome", value: outcome, className },
  ], run.attempts.toReversed());
}

function drawPage() {
  const views = new Map([["curves", ["Curves", drawCurves]], ["checkpoints", ["Checkpoints", drawCheckpoints]]]);
  if (run.attempts.length) views.set("starts", ["Starts", drawStarts]);
  const tab = views.has(address.view) ? address.view : "curves";
  drawProgress();
  drawTabs(new Map([...views].map(([name, [title]]) => [name, title])), tab);
  for (const section of document.querySelectorAll("section")) section.hidden = section.id !== `${tab}-view`;
  views.get(tab)[1]();
}

let dataTag = `"${about.version}"`;
async function update() {
  const response = await ask("data", { "If-None-Match": dataTag });
  if (!response.ok) return;
  const json = await response.text();
  if (isUserBusy()) return;
  [run, dataTag] = [parseData(json), response.headers.get("ETag")];
  drawPage();
}

byId("up").hidden = !location.pathname.startsWith("/experiments/") || !isServed;
byId("data").remove();
startPage(drawPage);
if (isServed) keepDoing(update);
