class CurvesView {
  plot = new Plot(byId("curves"), this);

  constructor() {
    byId("across").onchange = byId("logarithmic").onchange = () => this.draw();
    byId("metric").onchange = (event) => {
      state.brushes.delete(state.metric.key);
      chooseMetric(event.target.value);
      announce("filter");
    };
  }

  draw() {
    const { plot } = this;
    const { metric } = state;
    this.drawControls();
    plot.reset({ left: 52, right: 16, top: 10, bottom: 22 });
    this.pointsOf = () => [];
    if (!metric) return plot.say("No number has been reported.");

    const across = Number(byId("across").value);
    const isLog = byId("logarithmic").checked;
    const [xs, ys] = [new Extent(), new Extent()];
    for (const trial of state.shown) {
      const curve = curveOf(metric, trial);
      for (let i = 0; i < curve.length; i += POINT_SIZE) {
        xs.add(curve[i + across]);
        if (!isLog || curve[i + 2] > 0) ys.add(curve[i + 2]);
      }
    }
    const [xScale, yScale] = [numericScale(xs.low, xs.high), numericScale(ys.low, ys.high, isLog)];
    plot.ruleAcross(xScale, (tick) => short(tick, 6), across ? 0 : 1);
    for (const tick of yScale.ticks(5)) {
      const y = plot.y(yScale.place(tick));
      plot.rule(plot.box.left, y, plot.box.right, y);
      plot.label(short(tick, 6), plot.box.left - 6, y, "right", plot.box.left - 6);
    }
    this.pointsOf = cachedByTrial((trial) => {
      const curve = curveOf(metric, trial);
      const points = [];
      for (let i = 0; i < curve.length; i += POINT_SIZE) {
        points.push(plot.x(xScale.place(curve[i + across])), plot.y(yScale.place(curve[i + 2])));
      }
      return points;
    });
    plot.drawLines(rankedTrials(), this.pointsOf);
    this.highlight();
  }

  drawControls() {
    const { metric, data } = state;
    const menu = byId("metric");
    const names = data.curveColumns.map((column) => column.name);
    // Replacing the options would close an open menu at each live update.
    if (names.join("\n") !== [...menu.options].map((option) => option.value).join("\n")) {
      menu.replaceChildren(...names.map((name) => new Option(name, name, false, name === metric.name)));
    }
    const notes = [
      metric?.thinned && `Curves are thinned to ${grouped(metric.limit)} points, keeping their ends and extremes.`,
      data.metrics.omitted && `Not shown: ${plural(data.metrics.omitted, "more metric")}.`,
    ];
    byId("curves-note").textContent = notes.filter(Boolean).join(" ") || "Click a curve to see its trial.";
  }

  highlight() {
    this.plot.highlight((trial) => trial.isShown && strokeLine(this.plot.overlay, this.pointsOf(trial)));
  }

  find(point) {
    const found = nearestLine(state.shown, this.pointsOf, point);
    if (!found) return null;
    const [iteration, , value] = curveOf(state.metric, found.trial).subarray(found.vertex * POINT_SIZE);
    return { ...found, text: `${found.trial.label}\n${state.metric.name} ${short(value)} at iteration ${iteration}` };
  }
}
