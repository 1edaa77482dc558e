const LEAST_AXIS_WIDTH = 120;
const SUBPLOT_HEIGHT = 250;
const AXIS_REACH = 0.25; // A drag this near to an axis, in gaps between axes, is along it.

const namesOf = (items) => items.map((item) => item.name);

// Draws one of the templates, for the trials that pass the filter.
class ChartView {
  plot = new Plot(byId("chart"), {
    click: ({ points: [point] }) => Number.isInteger(point.customdata) && select(point.customdata),
    selected: (event) => event?.range && this.filterAlongAxes(event.range),
  });
  importances = about.importances ?? null;

  draw(kind) {
    const chart = templates.charts[kind];
    const { charts } = state.data;
    this.kind = kind;
    this.controls = [];
    this.notes = [];
    const offered = kind === "importances" ? charts.metrics.slice(0, charts.objectives) : charts.metrics;
    const metrics = this.choose(offered, "metric", chart.metrics, Math.max(charts.objectives, 1));
    const params = this.choose(charts.params, "param", chart.params, Infinity);
    this.axes = [...params, ...metrics];

    const subplots = chart.layout.grid ? (kind === "slices" ? params : metrics).length : 1;
    const options = subplotGrid(subplots, byId("chart-frame").clientWidth);
    const selected = [state.selected, state.compared].filter((trial) => trial !== null);
    const scope = { trials: charts.trials, metrics, params, selected, options, theme: chartTheme() };
    const lack = this.lackOf(chart, scope);
    const figure = lack ? { data: [], layout: {} } : this.figureOf(chart, scope, subplots);

    styled(byId("chart"), {
      minHeight: `${options.rows > 1 ? options.rows * SUBPLOT_HEIGHT : 0}px`,
      minWidth: `${kind === "parallel" ? this.axes.length * LEAST_AXIS_WIDTH : 0}px`,
    });
    byId("chart").ariaLabel = chart.title;
    if (state.data.metrics.omitted) this.notes.push(`Not shown: ${plural(state.data.metrics.omitted, "more metric")}.`);
    showControls(byId("controls"), this.controls);
    byId("chart-note").textContent = this.notes.join(" ");
    const subject = JSON.stringify([kind, namesOf(this.axes), options, address.get("full")]);
    this.plot.show(figure, subject, lack ?? chart.empty);
  }

  // Returns the metrics or parameters to draw, and adds the controls that choose them.
  choose(items, key, [least, most], usual) {
    if (!most || !items.length) return [];
    const names = namesOf(items);
    if (least === 2) {
      const pair = chosenPair(items);
      this.controls.push(menu("across", "x", names, pair[0].name), menu("up", "y", names, pair[1]?.name));
      return pair;
    }
    const chosen = chosenAmong(items, key, usual, most);
    const noun = key === "param" ? "parameter" : key;
    this.controls.push(most === 1 ? menu(noun, key, names, chosen[0].name) : checklist(noun, key, names, namesOf(chosen), most));
    return chosen;
  }

  // Says why the chart cannot be drawn, if it cannot.
  lackOf(chart, { metrics, params }) {
    if (this.kind === "importances" && !state.data.charts.objectives) return "The search has no objective. For any metric, run: waypost explain --metric NAME";
    if (metrics.length < chart.metrics[0]) return "No number has been reported.";
    if (params.length < chart.params[0]) return `This chart needs ${plural(chart.params[0], "parameter")} in which the trials differ.`;
    if (!state.shown.length) return state.data.trials.length ? "No trial passes the filter." : "There is no trial yet.";
    if (this.kind === "importances" && !this.importances) {
      this.updateImportances().catch((error) => showProblem(error.message));
      return "Finding the importances…";
    }
    return null;
  }

  figureOf(chart, scope, subplots) {
    const { kind } = this;
    const shown = new Set(state.shown.map((trial) => trial.index));
    const drawn = kind === "importances" ? shown : this.sample(shown, scope, subplots);
    if (kind === "curves") this.addCurves(scope, drawn);
    if (kind === "importances") {
      scope.importances = scope.metrics.flatMap(({ name }) => this.importances.find((each) => each.name === name) ?? []);
      const problem = scope.importances.find((each) => each.problem)?.problem;
      this.notes.push(problem ?? "Each bar is a parameter's share of the effect, over all the trials, with its standard error.");
    }
    // A contour's surface costs little, so it is never made from a sample.
    const figure = bindFigure(chart, scope, (trial, trace) => (trace.type === "contour" ? shown : drawn).has(trial));
    if (kind === "contour") this.notes.push("The shade is the best value near each place.");
    if (kind === "parallel") {
      this.notes.push("Drag along an axis to filter.");
      Object.assign(figure.layout, { dragmode: "select", selections: [], selectionrevision: Math.random() });
    }
    return figure;
  }

  sample(shown, { metrics, trials, selected }, subplots) {
    const most = Math.ceil((["curves", "parallel"].includes(this.kind) ? MOST_LINES : MOST_DOTS) / subplots);
    if (shown.size <= most) return shown;
    this.controls.push(checkbox("draw every trial", "all"));
    if (address.get("all")) return shown;
    const drawn = sampleOf(shown, most, metrics[0].ranked, [...trials.leaders, ...selected]);
    this.notes.push(`${grouped(drawn.size)} of ${grouped(shown.size)} trials are drawn: the best, and an even sample of the rest.`);
    return drawn;
  }

  addCurves(scope, drawn) {
    const keep = chosenSmoothing();
    const across = address.get("across") === "seconds" ? "seconds" : "iteration";
    const scale = address.get("log") ? "log" : "linear";
    Object.assign(scope.options, { across, scale });
    scope.metrics = scope.metrics.map((metric) => withCurves(metric, drawn, keep));
    this.controls.push(menu("by", "across", ["iteration", "seconds"], across), smoothingSlider(), checkbox("log", "log"));

    const cut = Math.max(...scope.metrics.map(({ column }) => column.axes[scale].cut));
    if (cut) this.controls.push(checkbox("full range", "full"));
    if (cut && address.get("full")) {
      for (const { curves } of scope.metrics) curves.axes = { [scale]: { layout: { type: scale } } };
    } else if (cut) {
      this.notes.push(`The range leaves out the extremes of ${plural(cut, "curve")}.`);
    }
    const thinned = scope.metrics.find(({ column }) => column.thinned);
    if (thinned) this.notes.push(`Curves are thinned to ${grouped(thinned.column.limit)} points, keeping their ends and extremes.`);
  }

  async updateImportances() {
    const importances = await (await ask("importances")).json();
    if (JSON.stringify(importances) === JSON.stringify(this.importances)) return;
    this.importances = importances;
    go({});
  }

  filterAlongAxes({ x, y }) {
    const { trials, parameterColumns, metricColumns, charts } = state.data;
    this.axes.forEach((axis, place) => {
      if (place < Math.min(...x) - AXIS_REACH || place > Math.max(...x) + AXIS_REACH) return;
      const column = (charts.params.includes(axis) ? parameterColumns : metricColumns).find(({ name }) => name === axis.name);
      const inside = trials.filter(({ index }) => axis.height[index] >= Math.min(...y) && axis.height[index] <= Math.max(...y));
      if (inside.length) filterTo(axis.name, inside.map(column.value), axis.is_category);
    });
    setTimeout(() => go({})); // Plotly has yet to finish with the selection.
  }
}
