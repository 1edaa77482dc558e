// What the page of an experiment and that of a storage path both do: tabs, the theme and polling.
const POLL_MILLISECONDS = 1000;
const about = JSON.parse(byId("about").textContent);
const isServed = "version" in about;

async function ask(route, headers) {
  const response = await fetch(route, { headers }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.status >= 400) throw new Error(await response.text());
  return response;
}

function showProblem(text) {
  Object.assign(byId("problem"), { hidden: !text, textContent: text });
}

// A redraw would spoil a click or a drag. Plotly covers the page while it is dragged on.
const isUserBusy = () => document.querySelector(".table:active, .plot:active, .dragcover, input:active") !== null;

async function keepDoing(update) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    if (document.hidden) continue;
    try {
      await update();
      showProblem("");
    } catch (error) {
      showProblem(`${error.message} This is the last that was seen.`);
    }
  }
}

// `titles` has the title of each view that is on offer.
function drawTabs(titles, current) {
  const host = byId("tabs");
  if ([...host.children].map((tab) => tab.dataset.view).join() !== [...titles.keys()].join()) {
    host.replaceChildren();
    for (const [view, title] of titles) {
      host.appendChild(element("button", { role: "tab", onclick: () => go({ view }) }, title)).dataset.view = view;
    }
  }
  for (const tab of host.children) tab.ariaSelected = tab.dataset.view === current;
}

function startPage(draw) {
  const setDark = (isDark) => {
    document.documentElement.dataset.theme = isDark ? "dark" : "light";
    draw();
  };
  document.title = `${about.name} · Waypost`;
  Object.assign(byId("name"), { textContent: about.name, title: about.path });
  document.addEventListener("view-changed", draw);
  addEventListener("hashchange", () => {
    address.read();
    draw();
  });
  byId("theme").onclick = () => setDark(document.documentElement.dataset.theme !== "dark");
  const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
  systemIsDark.onchange = () => setDark(systemIsDark.matches);
  // A timer that is set in a frame runs once that frame has been drawn.
  requestAnimationFrame(() => setTimeout(() => performance.mark("usable")));
  setDark(systemIsDark.matches);
}
