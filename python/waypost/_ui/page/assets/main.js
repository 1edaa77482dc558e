const POLL_MILLISECONDS = 1000;
const views = new Map([
  ["trials", [new TrialsView(), new CurvesView(), new ParallelView()]],
  ["timeline", [new TimelineView()]],
  ["lineage", [new LineageView()]],
  ["checkpoints", [new CheckpointsView()]],
]);
const detail = new DetailView();
const tabs = [...byId("tabs").children];
// The fragment has a slash, or the browser would scroll to the element with that id.
const currentTab = () => [...views.keys()].find((name) => location.hash === `#/${name}`) ?? "trials";

function drawPage() {
  applyFilter(byId("filter").value);
  drawHeader();
  for (const tab of tabs) {
    tab.ariaSelected = tab.dataset.view === currentTab();
    byId(`${tab.dataset.view}-view`).hidden = tab.dataset.view !== currentTab();
  }
  detail.draw();
  for (const view of views.get(currentTab())) view.draw();
}

function setDark(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  drawPage();
}

async function ask(route, headers) {
  const response = await fetch(route, { headers }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.status >= 400) throw new Error(await response.text());
  return response;
}

async function follow() {
  let tag = `"${about.version}"`;
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    if (document.hidden) continue;
    try {
      const response = await ask("data", { "If-None-Match": tag });
      if (response.ok) {
        const json = await response.text();
        if (document.querySelector(".table:active, .plot:active")) continue; // Do not redraw during a click or a drag.
        loadData(json);
        tag = response.headers.get("ETag");
        drawPage();
      } else if (state.data.live) {
        await detail.loadTexts(); // A log grows without any new fact.
      }
      byId("problem").hidden = true;
    } catch (error) {
      Object.assign(byId("problem"), { hidden: false, textContent: `${error.message} This is the last that was seen.` });
    }
  }
}

for (const tab of tabs) {
  tab.onclick = () => {
    history.replaceState(null, "", `#/${tab.dataset.view}`);
    drawPage();
  };
}
addEventListener("hashchange", drawPage);
document.addEventListener("filter-changed", drawPage);
document.addEventListener("selection-changed", () => {
  detail.draw();
  for (const view of views.get(currentTab())) view.highlight();
});
byId("filter").oninput = drawPage;
byId("clear").onclick = () => {
  byId("filter").value = "";
  state.brushes.clear();
  drawPage();
};
byId("theme").onclick = () => setDark(document.documentElement.dataset.theme !== "dark");
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
systemIsDark.onchange = () => setDark(systemIsDark.matches);

loadData(byId("data").textContent);
byId("data").remove();
setDark(systemIsDark.matches);
// The second frame begins once the first is on the screen.
requestAnimationFrame(() => requestAnimationFrame(() => performance.mark("usable")));
if (isServed) follow();
