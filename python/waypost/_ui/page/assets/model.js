// What the views of an experiment share: its data, and the trials that the user has picked in it.
const state = {
  data: null,
  shown: [],
  get selected() {
    return trialAt("trial");
  },
  get compared() {
    return trialAt("compare");
  },
};

const trialAt = (key) => state.data.trials[address.get(key)]?.index ?? null;
const select = (index) => go({ trial: index, ...(index === null && { compare: null }) });

function loadData(json) {
  const data = parseData(json);
  const { infeasible, leaders } = data.charts.trials;
  data.trials.forEach((trial, index) => {
    trial.index = index;
    trial.status = trial.stopped && trial.status === "TERMINATED" ? "stopped" : statusWord(trial.status);
  });
  for (const index of infeasible) data.trials[index].isInfeasible = true;
  for (const index of leaders) data.trials[index].isLeader = true;
  data.metricColumns = data.metrics.columns.map((metric) => ({
    name: metric.name,
    key: `metric ${metric.name}`,
    value: (trial) => metric.last[trial.index],
  }));
  data.parameterColumns = data.parameters.map((name, place) => ({
    name,
    key: `parameter ${name}`,
    value: (trial) => trial.parameters[place],
  }));
  state.data = data;
}
