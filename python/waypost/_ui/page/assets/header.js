function drawHeader() {
  const { trials, best, live, metricColumns, charts } = state.data;
  byId("state").textContent = live ? (isServed ? "live" : "was running") : "not running";

  const counts = new Map();
  for (const { status } of trials) counts.set(status, (counts.get(status) ?? 0) + 1);
  if (charts.trials.infeasible.length) counts.set("infeasible", charts.trials.infeasible.length);
  byId("counts").textContent = [...counts].map(([status, count]) => `${grouped(count)} ${status}`).join(" · ");

  const { leaders } = charts.trials;
  byId("best").hidden = !leaders.length;
  if (charts.objectives > 1) {
    byId("best").textContent = `★ ${plural(leaders.length, "trial")} on the Pareto front`;
    byId("best").onclick = () => go({ view: "pareto" });
  } else if (best !== null) {
    const [objective] = metricColumns;
    const note = trials[best].status === "failed" ? " (failed)" : "";
    byId("best").textContent = `★ best ${objective.name} ${short(objective.value(trials[best]))}, ${trials[best].label}${note}`;
    byId("best").onclick = () => select(best);
  }

  const query = address.get("filter") ?? "";
  if (byId("filter").value !== query) byId("filter").value = query;
  byId("matches").textContent = (query ? `${grouped(state.shown.length)} of ` : "") + plural(trials.length, "trial");
  byId("clear").hidden = !query;
}
