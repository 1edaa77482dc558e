const TYPING_PAUSE_MILLISECONDS = 150;
const [chartView, trialsView, detail] = [new ChartView(), new TrialsView(), new DetailView()];
const otherViews = new Map([
  ["timeline", { title: "Timeline", view: new TimelineView() }],
  ["lineage", { title: "Lineage", view: new LineageView() }],
  ["checkpoints", { title: "Checkpoints", view: new CheckpointsView() }],
]);

function tabTitles() {
  const charts = Object.entries(templates.charts).filter(([kind]) => kind !== "pareto" || state.data.charts.objectives > 1);
  return new Map([...charts, ...otherViews].map(([name, { title }]) => [name, title]));
}

const currentTab = () => (tabTitles().has(address.view) ? address.view : state.data.charts.opening);

function drawPage() {
  const tab = currentTab();
  const other = otherViews.get(tab);
  applyFilter();
  drawHeader();
  drawTabs(tabTitles(), tab);
  for (const section of document.querySelectorAll("section")) section.hidden = section.id !== `${other ? tab : "trials"}-view`;
  detail.draw();
  if (other) return other.view.draw();
  chartView.draw(tab);
  trialsView.draw();
}

let dataTag = `"${about.version}"`;
async function update() {
  const response = await ask("data", { "If-None-Match": dataTag });
  if (response.ok) {
    const json = await response.text();
    if (isUserBusy()) return;
    loadData(json);
    dataTag = response.headers.get("ETag");
    drawPage();
  } else if (state.data.live) {
    await detail.loadTexts(); // A log grows without any new fact.
  }
  if (currentTab() === "importances") await chartView.updateImportances();
}

let typing;
byId("filter").oninput = (event) => {
  address.set({ filter: event.target.value });
  clearTimeout(typing);
  event.target.ariaBusy = true;
  typing = setTimeout(() => {
    event.target.ariaBusy = false;
    drawPage();
  }, TYPING_PAUSE_MILLISECONDS);
};
byId("clear").onclick = () => go({ filter: null });
byId("up").hidden = !location.pathname.startsWith("/experiments/") || !isServed;

loadData(byId("data").textContent);
byId("data").remove();
startPage(drawPage);
if (isServed) keepDoing(update);
