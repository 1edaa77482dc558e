const MOST_LISTED = 200;

function factList(title, pairs) {
  if (!pairs.length) return [];
  const shown = pairs.slice(0, MOST_LISTED);
  if (pairs.length > MOST_LISTED) shown.push(["…", `and ${grouped(pairs.length - MOST_LISTED)} more`]);
  const items = shown.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, String(value))]);
  return [element("h3", {}, title), element("dl", {}, ...items)];
}

// Two trials' values side by side, with those that differ first. A row is a name and two values.
function comparison(title, trials, rows) {
  const differs = ([, a, b]) => !Object.is(a, b);
  const ordered = [...rows.filter(differs), ...rows.filter((row) => !differs(row))].slice(0, MOST_LISTED);
  const digitsFor = ([, a, b]) => (!Object.is(a, b) && short(a, 6) === short(b, 6) ? 17 : 6); // A difference must show.
  const line = (tag, cells, className = "") => element("tr", { className }, ...cells.map((cell) => element(tag, {}, cell === null ? "–" : short(cell, digitsFor(cells)))));
  const head = line("th", [title, ...trials.map((trial) => trial.label)]);
  return element("table", {}, head, ...ordered.map((row) => line("td", row, differs(row) ? "differs" : "muted")));
}

class DetailView {
  constructor() {
    byId("close").onclick = () => select(null);
    byId("compare").onclick = () => go({ compare: state.compared === null ? state.selected : null });
    document.addEventListener("keydown", (event) => event.key === "Escape" && select(null));
  }

  draw() {
    const { data } = state;
    const trial = data.trials[state.selected];
    byId("detail").hidden = !trial;
    if (!trial) return;
    const other = data.trials[state.compared];
    const isComparing = Boolean(other) && other !== trial;
    byId("compare").textContent = other ? "Stop comparing" : "Compare";
    byId("detail-texts").hidden = isComparing;
    if (isComparing) return this.drawComparison([other, trial]);

    const valuesOf = (columns) => columns.map((each) => [each.name, each.value(trial)]).filter(([, value]) => value !== null);
    const progress = [statusText(trial), plural(trial.iteration, "iteration"), duration(trial.seconds)];
    if (trial.failures) progress.push(plural(trial.failures, "failure"));
    const ancestry = ancestryOf(trial.index).reverse();
    const checkpoints = data.storage.checkpoints.filter((each) => each.trial === trial.index);
    byId("detail-name").textContent = trial.name;
    byId("detail-facts").replaceChildren(
      element("p", { className: "badge", hidden: !other }, "Now select the trial to compare it with."),
      element("p", { className: trial.status }, progress.join(" · ")),
      element("p", { className: "muted" }, trial.reason ? `${trial.stopped ? "Stopped early" : "Ended"}: ${trial.reason}.` : ""),
      ...(trial.isInfeasible ? trial.broken : []).map((phrase) => element("p", { className: "infeasible" }, phrase)),
      element("p", { className: "failed" }, trial.error ?? ""),
      ...factList("Config", [...valuesOf(data.parameterColumns), ...data.constants]),
      ...factList("Last metrics", valuesOf(data.metricColumns).map(([name, value]) => [name, short(value, 8)])),
      ...factList("Lineage", (ancestry.length > 1 ? ancestry : []).map((node) => [`from iteration ${node.from}`, `${data.trials[node.trial].label}: ${changesOf(node)}`])),
      ...factList("Checkpoints", checkpoints.map((each) => [each.name, `${readableBytes(each.bytes)}, ${verdictOf(each)}`])),
    );
    if (this.textsOf !== trial.index) this.showTexts(trial.index, [], "Loading…");
    this.loadTexts();
  }

  drawComparison(trials) {
    const { parameterColumns, metricColumns, constants } = state.data;
    const rowsOf = (columns) => columns.map(({ name, value }) => [name, ...trials.map(value)]);
    const progress = [{ name: "status", value: statusText }, { name: "iterations", value: (trial) => trial.iteration }];
    byId("detail-name").textContent = "Two trials";
    byId("detail-facts").replaceChildren(
      comparison("Config", trials, [...rowsOf(parameterColumns), ...constants.map(([name, value]) => [name, value, value])]),
      comparison("Results", trials, rowsOf([...progress, ...metricColumns])),
    );
  }

  async loadTexts() {
    const index = state.selected;
    if (index === null) return;
    try {
      const texts = isServed ? await (await ask(`texts/${index}`)).json() : about.texts[index];
      const instead = texts ? "It has printed nothing." : "Its logs are left out, to keep this file small. waypost logs shows them.";
      if (index === state.selected) this.showTexts(index, texts ?? [], instead);
    } catch (error) {
      if (index === state.selected) this.showTexts(index, [], error.message);
    }
  }

  // A log follows its end, unless the user has scrolled up in it.
  showTexts(index, texts, instead) {
    const content = JSON.stringify([index, texts, instead]);
    if (content === this.content) return;
    const host = byId("detail-texts");
    const earlier = this.textsOf === index ? [...host.querySelectorAll("pre")] : [];
    const scrolledUp = earlier.filter((pre) => pre.scrollTop + pre.clientHeight < pre.scrollHeight - 4);
    const positions = new Map(scrolledUp.map((pre) => [pre.ariaLabel, pre.scrollTop]));
    Object.assign(this, { content, textsOf: index });
    host.replaceChildren(
      ...texts.flatMap(({ name, text, note }) => [
        element("h3", {}, name),
        element("p", { className: "note" }, note),
        element("pre", { hidden: !text, ariaLabel: name }, text),
      ]),
    );
    if (!texts.length) host.append(element("h3", {}, "Log"), element("p", { className: "note" }, instead));
    for (const pre of host.querySelectorAll("pre")) pre.scrollTop = positions.get(pre.ariaLabel) ?? pre.scrollHeight;
  }
}
