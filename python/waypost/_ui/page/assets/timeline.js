const TALLEST_SLOT = 56;
const MOST_LABELLED_SPANS = 300;
// Plotly needs seconds for 10,000 bars. Beyond this many, neighbours too narrow to see are joined.
const MOST_BARS = 600;
const SPAN_MARKS = [
  { name: "paused", symbol: "line-ns-open", color: "ink", at: "end", test: (span) => span.ending === "paused" },
  { name: "rescaled", symbol: "diamond", color: "ink", at: "start", test: (span) => span.rescaled },
  { name: "failed", symbol: "x", color: "failed", at: "end", test: (span) => span.ending === "failed" },
  { name: "interrupted", symbol: "circle-open", color: "ink", at: "end", test: (span) => span.ending === "interrupted" },
];

// Joins each slot's successive bars until they last `seconds`. A joined bar has a `count`.
function joinedBars(bars, seconds) {
  const latest = new Map();
  const joined = [];
  for (const bar of bars) {
    const last = latest.get(bar.slot);
    if (last && bar.end - last.start < seconds) {
      Object.assign(last, { end: bar.end, count: (last.count ?? 1) + 1, isShown: last.isShown || bar.isShown });
    } else {
      joined.push(latest.set(bar.slot, { ...bar }).get(bar.slot));
    }
  }
  return joined;
}

class TimelineView {
  zoom = null;
  plot = new Plot(byId("timeline"), {
    click: ({ points: [point] }) => point.customdata >= 0 && select(point.customdata),
    relayout: () => {
      const { autorange, range } = this.plot.host.layout.xaxis;
      this.zoom = autorange ? null : [...range];
      if (this.isLarge) setTimeout(() => this.draw());
    },
  });

  draw() {
    const { slots, spans, seconds, began } = state.data.timeline;
    const count = (test) => spans.filter(test).length;
    byId("timeline-note").textContent =
      `${plural(spans.length, "start")}, ${plural(count((span) => span.ending === "paused"), "pause")} and ` +
      `${plural(count((span) => span.rescaled), "rescale")} since ${new Date(began * 1000).toLocaleString()}. ` +
      "Drag to zoom in, double-click to zoom out.";
    this.plot.host.style.height = `min(${Math.max(slots, 2) * TALLEST_SLOT + 90}px, 70vh)`;
    const isShown = (span) => state.data.trials[span.trial].isShown;
    const all = spans.flatMap((span) => span.slots.map((slot) => ({ ...span, slot: slot + 1, isShown: isShown(span) })));
    this.isLarge = all.length > MOST_BARS;
    const [start, end] = (this.isLarge && this.zoom) || [0, seconds];
    const inView = all.filter((bar) => bar.end >= start && bar.start <= end);
    const bars = inView.length > MOST_BARS ? joinedBars(inView, ((end - start) * slots) / MOST_BARS) : inView;
    const layout = {
      ...bind(templates.style, { theme: chartTheme() }),
      xaxis: { title: { text: "seconds" }, autorangeoptions: { include: [0, seconds] } },
      yaxis: { tickprefix: "slot ", tick0: 1, dtick: Math.ceil(slots / 16), range: [slots + 0.5, 0.5], fixedrange: true, showgrid: false },
    };
    const data = all.length ? [this.barsOf(bars), ...this.marksOf(bars, inView)] : [];
    this.plot.show({ data, layout }, "timeline", "No trial has started.");
  }

  barsOf(bars) {
    const { trials, charts } = state.data;
    const theme = chartTheme();
    const tone = document.documentElement.dataset.theme === "dark" ? "38%, 38%" : "62%, 78%";
    // The step keeps adjacent trials' hues apart, and the range leaves red for failures.
    const colorOf = ({ trial, isShown, count }) => (!isShown ? theme.rule : count ? theme.stopped : `hsl(${45 + ((165 + trial * 97) % 254)}, ${tone})`);
    const hoverOf = (bar) => bar.count ? `${plural(bar.count, "start")}. Zoom in to see them.` : [
      `<b>${charts.trials.label[bar.trial]}</b>`,
      `iteration ${bar.from} to ${bar.to} in ${duration(bar.end - bar.start)}`,
      `${bar.rescaled ? "rescaled, " : ""}${plural(bar.slots.length, "worker")}`,
      bar.ending === "finished" ? trials[bar.trial].status : bar.ending,
    ].join("<br>");
    return {
      type: "bar", orientation: "h", width: 0.76, showlegend: false, hoverinfo: "text",
      base: bars.map((bar) => bar.start),
      x: bars.map((bar) => bar.end - bar.start),
      y: bars.map((bar) => bar.slot),
      customdata: bars.map((bar) => (bar.count ? -1 : bar.trial)),
      hovertext: bars.map(hoverOf),
      marker: { color: bars.map(colorOf), line: { color: theme.mark, width: bars.map((bar) => (bar.trial === state.selected ? 2.5 : 0)) } },
      ...(bars.length <= MOST_LABELLED_SPANS && { text: bars.map((bar) => (bar.count ? "" : `#${bar.trial}`)), textposition: "inside", textangle: 0, insidetextanchor: "middle" }),
    };
  }

  // Pauses are too common to mark on joined bars, but the other events stay in sight.
  marksOf(bars, inView) {
    return SPAN_MARKS.flatMap(({ name, symbol, color, at, test }) => {
      const marked = (name === "paused" ? bars.filter((bar) => !bar.count) : inView).filter((bar) => bar.isShown && test(bar));
      const [x, y] = [marked.map((bar) => bar[at]), marked.map((bar) => bar.slot)];
      const marker = { symbol, size: 10, color: chartTheme()[color], line: { width: symbol.endsWith("open") ? 2 : 0 } };
      return marked.length ? { type: "scatter", mode: "markers", name, x, y, marker, hoverinfo: "skip" } : [];
    });
  }
}
