const statusText = (trial) => trial.status + (trial.isInfeasible ? ", infeasible" : "");

function trialColumns() {
  const { metricColumns, parameterColumns, charts } = state.data;
  const leading = Math.max(charts.objectives, 1);
  return [
    { name: "trial", value: (trial) => trial.label, text: (trial) => trial.label + (trial.isLeader ? " ★" : "") },
    {
      name: "status",
      value: (trial) => trial.status,
      text: statusText,
      title: (trial) => trial.reason,
      className: (trial) => (trial.isInfeasible ? "infeasible" : trial.status),
    },
    ...metricColumns.slice(0, leading),
    { name: "iter", value: (trial) => trial.iteration },
    { name: "time", value: (trial) => trial.seconds, text: (trial) => duration(trial.seconds) },
    ...parameterColumns,
    ...metricColumns.slice(leading),
  ];
}

// A table whose rows belong to trials, and select them.
function trialTable(id, trialOf, onSort) {
  const isSelected = (item) => trialOf(item) === state.selected;
  return new VirtualTable(byId(id), { isSelected, onChoose: (item) => select(trialOf(item)), onSort });
}

class TrialsView {
  table = trialTable("trials", (trial) => trial.index, ({ key, descending }) => address.set({ sort: key, down: descending }));

  draw() {
    const { mode, metricColumns, trials } = state.data;
    let rows = state.shown;
    this.table.order = address.get("sort") ? { key: address.get("sort"), descending: address.get("down") !== null } : null;
    // Until the user sorts, the best trials come first, and those that break a constraint last.
    if (mode && !this.table.order) {
      const score = (trial) => (Number.isFinite(Number(metricColumns[0].value(trial))) ? metricColumns[0].value(trial) : null);
      rows = sortedBy(sortedBy(rows, score, mode === "max"), (trial) => (trial.isLeader ? 0 : trial.isInfeasible ? 2 : 1), false);
    }
    this.table.presumedOrder = mode && { key: metricColumns[0].key, descending: mode === "max" };
    this.table.show(trialColumns(), rows, trials.length ? "No trial passes the filter." : "There is no trial yet.");
  }
}
