function drawHeader() {
  const { trials, best, live, metricColumns } = state.data;
  document.title = `${about.name} · Waypost`;
  Object.assign(byId("name"), { textContent: about.name, title: about.path });
  byId("state").textContent = live ? (isServed ? "live" : "was running") : "not running";

  const counts = new Map();
  for (const { status } of trials) counts.set(status, (counts.get(status) ?? 0) + 1);
  byId("counts").textContent = [...counts].map(([status, count]) => `${grouped(count)} ${status}`).join(" · ");

  Object.assign(byId("best"), { hidden: best === null, onclick: () => select(best) });
  if (best !== null) {
    const [objective] = metricColumns;
    const note = trials[best].status === "failed" ? " (failed)" : "";
    byId("best").textContent = `★ best ${objective.name} ${short(objective.last[best])}, ${trials[best].label}${note}`;
  }

  const isFiltered = byId("filter").value !== "" || state.brushes.size > 0;
  byId("matches").textContent = (isFiltered ? `${grouped(state.shown.length)} of ` : "") + plural(trials.length, "trial");
  byId("clear").hidden = !isFiltered;
}
