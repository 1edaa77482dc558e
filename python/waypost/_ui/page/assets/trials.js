function trialColumns() {
  const { metricColumns, parameterColumns } = state.data;
  const label = (trial) => trial.label + (trial.index === state.data.best ? " ★" : "");
  return [
    { name: "trial", value: (trial) => trial.label, text: label },
    { name: "status", value: (trial) => trial.status, className: (trial) => trial.status },
    ...metricColumns.slice(0, 1),
    { name: "iter", value: (trial) => trial.iteration },
    { name: "time", value: (trial) => trial.seconds, text: (trial) => duration(trial.seconds) },
    ...parameterColumns,
    ...metricColumns.slice(1),
  ];
}

class TrialsView {
  table = new VirtualTable(byId("trials"), (trial) => trial.index);

  draw() {
    const { mode, metricColumns, trials } = state.data;
    if (mode) this.table.order ??= { key: metricColumns[0].key, descending: mode === "max" };
    this.table.show(trialColumns(), state.shown, trials.length ? "No trial passes the filter." : "There is no trial yet.");
  }

  highlight() {
    this.table.drawRows();
  }
}
