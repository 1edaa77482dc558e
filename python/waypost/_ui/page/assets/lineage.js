// The segments of training that led to this trial's present state, from its own back to the first.
function ancestryOf(trialIndex) {
  const { lineage } = state.data;
  const ancestry = [];
  let node = lineage.find((each) => each.trial === trialIndex && each.current);
  for (; node; node = lineage[node.parent]) ancestry.push(node);
  return ancestry;
}

// Rows go depth first, with later clones before earlier ones, so that no lines cross.
function treeOrder(lineage) {
  const children = lineage.map(() => []);
  const pending = [];
  lineage.forEach((node, place) => (children[node.parent] ?? pending).push(place));
  pending.reverse();
  const order = [];
  while (pending.length) {
    const place = pending.pop();
    order.push(lineage[place]);
    pending.push(...children[place].sort((a, b) => lineage[a].from - lineage[b].from));
  }
  return order;
}

function changesOf(node) {
  const parent = state.data.lineage[node.parent];
  const changes = state.data.parameters.map((name, i) => {
    if (!parent) return `${name} ${short(node.parameters[i])}`;
    const [before, after] = [parent.parameters[i], node.parameters[i]];
    return !Object.is(before, after) && `${name} ${short(before)} → ${short(after)}`;
  });
  return changes.filter(Boolean).join(", ");
}

class LineageView {
  table = trialTable("lineage", (node) => node.trial);

  draw() {
    const { lineage, trials, mode, metricColumns } = state.data;
    const wanted = new Set(lineage.filter((node) => trials[node.trial].isShown));
    for (const node of wanted) if (node.parent !== null) wanted.add(lineage[node.parent]);
    const nodes = treeOrder(lineage).filter((node) => wanted.has(node));
    const rows = new Map(nodes.map((node, row) => [node, row]));
    this.stems = nodes
      .filter((node) => node.parent !== null)
      .map((node) => ({ at: node.from, top: rows.get(lineage[node.parent]), bottom: rows.get(node) }));
    this.length = nodes.reduce((most, node) => Math.max(most, node.to), 1);
    this.markAncestry();
    const columns = [
      { name: "trial", text: (node) => trials[node.trial].label },
      { name: `tree, over ${plural(this.length, "iteration")}`, width: 320, render: (node, row) => this.branch(node, row) },
      { name: "iterations", text: (node) => `${node.from} to ${node.to}` },
      ...(mode ? [{ name: metricColumns[0].name, text: (node) => short(node.score) }] : []),
      { name: "config, or what changed", text: changesOf },
    ];
    this.table.show(columns, nodes, lineage.length ? "No clone passes the filter." : "No trial has been cloned.");
  }

  markAncestry() {
    const trial = state.data.trials[state.selected ?? state.data.best];
    // This holds the iteration at which each ancestor's state was cloned.
    this.ancestry = new Map(ancestryOf(trial?.index).map((node, i, all) => [node, all[i - 1]?.from ?? node.to]));
    byId("lineage-note").textContent =
      "Each row is a stretch with one config, and hangs from the checkpoint that it was cloned from." +
      (this.ancestry.size ? ` The orange path led to ${trial.label}.` : "");
  }

  branch(node, row) {
    const percent = (iterations) => `${(100 * iterations) / this.length}%`;
    const stems = this.stems
      .filter(({ top, bottom }) => top <= row && row <= bottom)
      .map(({ at, top, bottom }) =>
        styled(element("i", { className: "stem" }), {
          left: percent(at),
          top: row === top ? "50%" : 0,
          bottom: row === bottom ? "50%" : 0,
        }),
      );
    const bar = (className, to) =>
      styled(element("i", { className }), { left: percent(node.from), width: percent(to - node.from) });
    const inherited = this.ancestry.has(node) ? [bar("stretch ancestor", this.ancestry.get(node))] : [];
    return element("div", { className: "branch" }, ...stems, bar("stretch", node.to), ...inherited);
  }
}
