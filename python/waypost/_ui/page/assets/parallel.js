const LEAST_AXIS_GAP = 56;
const LEAST_TICK_GAP = 0.08;
const LOG_RATIO = 100;

// Axes are built from all the trials, so that they stay as they are while the filter changes.
function axisOf(column, trials) {
  const values = trials.map(column.value).filter((value) => value !== null);
  if (!values.every((value) => typeof value === "number")) {
    const scale = categoryScale(sortedBy([...new Set(values)], (value) => value, false));
    return { column, scale, ticks: scale.ticks(10) };
  }
  const extent = new Extent();
  values.filter(Number.isFinite).forEach((value) => extent.add(value));
  const middle = (extent.low + extent.high) / 2;
  const isSkewed = values.filter((value) => value < middle).length > 0.7 * values.length;
  const isLog = extent.low > 0 && extent.high / extent.low >= LOG_RATIO && isSkewed;
  const scale = numericScale(extent.low, extent.high, isLog);
  const distinct = [...new Set(values.filter(Number.isFinite))].sort((a, b) => a - b);
  const isApart = (value, i) => i === 0 || scale.place(value) - scale.place(distinct[i - 1]) > LEAST_TICK_GAP;
  const ticks = distinct.every(isApart) ? distinct : scale.ticks(4, Number(values.every(Number.isInteger)));
  return { column, scale, ticks };
}

class ParallelView {
  plot = new Plot(byId("parallel"), this);

  draw() {
    const { plot } = this;
    const { parameterColumns, trials } = state.data;
    plot.reset({ left: 46, right: 40, top: 26, bottom: 10 });
    const maxAxes = Math.max(1, Math.floor((plot.box.right - plot.box.left) / LEAST_AXIS_GAP));
    const columns = [...parameterColumns.slice(0, maxAxes), ...(state.metric ? [state.metric] : [])];
    const omitted = parameterColumns.length - maxAxes;
    byId("parallel-note").textContent =
      "Drag along an axis to filter; click it to undo." + (omitted > 0 ? ` No space for ${plural(omitted, "more parameter")}.` : "");
    this.axes = (parameterColumns.length ? columns : []).map((column, i) => ({
      ...axisOf(column, trials),
      x: plot.x(columns.length > 1 ? i / (columns.length - 1) : 0.5),
    }));
    this.pointsOf = cachedByTrial((trial) =>
      this.axes.flatMap(({ column, scale, x }) => [x, plot.y(scale.place(column.value(trial)))]),
    );
    if (!this.axes.length) return plot.say("The trials do not differ in their configs.");

    const gap = Math.min((plot.box.right - plot.box.left) / Math.max(columns.length - 1, 1), 86) - 6;
    plot.grid.strokeStyle = themeColor("muted");
    for (const { column, scale, x, ticks } of this.axes) {
      plot.rule(x, plot.box.top, x, plot.box.bottom);
      plot.labels.fillStyle = themeColor("ink");
      plot.label(column.name, x, 9, "center", gap);
      for (const tick of ticks) {
        plot.label(short(tick), x - 5, plot.y(scale.place(tick)), "right", Math.min(gap, x - 5));
      }
    }
    plot.drawLines(rankedTrials(), this.pointsOf);
    this.highlight();
  }

  highlight() {
    const { plot } = this;
    plot.highlight((trial) => trial.isShown && strokeLine(plot.overlay, this.pointsOf(trial)));
    for (const { column, scale, x } of this.axes) {
      const ends = state.brushes.get(column.key)?.ends.map((value) => plot.y(scale.place(value)));
      if (ends) plot.shade(x - 6, ends[1] - 3, 12, ends[0] - ends[1] + 6);
    }
  }

  find(point) {
    const trial = nearestLine(state.shown, this.pointsOf, point)?.trial;
    if (!trial) return null;
    const lines = this.axes.map(({ column }) => `${column.name} ${short(column.value(trial))}`);
    return { trial, text: [trial.label, ...lines].join("\n") };
  }

  axisAt(point) {
    return this.axes.find(({ x }) => Math.abs(x - point.x) <= 2 * REACH_PIXELS);
  }

  drag(from, to) {
    const axis = this.axisAt(from);
    if (axis) this.plot.shade(axis.x - 6, from.y, 12, to.y - from.y);
  }

  // A range is kept as values, since a live update may move the scale under it.
  dragged(from, to) {
    const axis = this.axisAt(from);
    if (!axis) return;
    const { top, bottom } = this.plot.box;
    const [low, high] = [Math.max(from.y, to.y), Math.min(from.y, to.y)].map((y) => (bottom - y) / (bottom - top));
    if (axis.scale.valueAt) {
      const ends = [low, high].map(axis.scale.valueAt);
      state.brushes.set(axis.column.key, { ends, accepts: (value) => value !== null && value >= ends[0] && value <= ends[1] });
    } else {
      const inside = axis.scale.values.filter((value) => axis.scale.place(value) >= low && axis.scale.place(value) <= high);
      const chosen = new Set(inside);
      state.brushes.set(axis.column.key, { ends: [inside[0], inside.at(-1)], accepts: (value) => chosen.has(value) });
    }
    announce("filter");
  }

  click(point) {
    const wasBrushed = state.brushes.delete(this.axisAt(point)?.column.key);
    if (wasBrushed) announce("filter");
    return wasBrushed;
  }
}
