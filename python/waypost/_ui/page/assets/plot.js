const PLOT_CONFIG = { displaylogo: false, modeBarButtons: [["zoom2d", "pan2d", "autoScale2d", "toImage"]], showTips: false };
// To stay quick, a chart draws this many trials over all its subplots, unless asked for all.
const MOST_LINES = 400;
const MOST_DOTS = 1200;
const LEAST_SUBPLOT_WIDTH = 260;

const chartTheme = () => templates.themes[document.documentElement.dataset.theme];

// Plotly takes longer to start than all the rest of the page, so that is put on the screen first.
let plotlyStart = null;
function startPlotly() {
  plotlyStart ??= new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve))).then(() => {
    byId("plotly").replaceWith(element("script", { text: byId("plotly").text }));
  });
  return plotlyStart;
}

// A Plotly chart that follows the size of its element. `handlers` are for Plotly's events.
class Plot {
  constructor(host, handlers = {}) {
    Object.assign(this, { host, handlers, figure: null });
    new ResizeObserver(() => {
      const { width, height } = this.figure?.layout ?? {};
      if (width && host.clientWidth && (width !== host.clientWidth || height !== host.clientHeight)) this.render();
    }).observe(host);
  }

  // The user's zoom and choices in the legend last while the `subject` stays the same.
  show(figure, subject, emptyText) {
    this.figure = figure;
    figure.layout.uirevision = subject;
    if (!figure.data.length) {
      const hidden = () => ({ visible: false });
      const annotations = [{ text: emptyText, showarrow: false, xref: "paper", yref: "paper" }];
      figure.layout = { ...bind(templates.style, { theme: chartTheme() }), xaxis: hidden(), yaxis: hidden(), annotations };
    }
    this.render();
  }

  async render() {
    const { host } = this;
    host.ariaBusy = true;
    if (!window.Plotly) await startPlotly();
    const { figure } = this;
    const isNew = !host.on;
    figure.layout = { ...figure.layout, width: host.clientWidth, height: host.clientHeight };
    const drawing = Plotly.react(host, figure.data, figure.layout, PLOT_CONFIG);
    if (isNew) for (const [name, handler] of Object.entries(this.handlers)) host.on(`plotly_${name}`, handler);
    await drawing;
    host.ariaBusy = false;
  }
}

// Arranges subplots in as few rows as fit, with the rows about equally full.
function subplotGrid(count, width) {
  const rows = Math.ceil(count / Math.max(1, Math.floor(width / LEAST_SUBPLOT_WIDTH))) || 1;
  return { rows, columns: Math.ceil(count / rows) || 1 };
}

// Returns at most about `most` of the trials: the `wanted`, the best, and the rest evenly by rank.
function sampleOf(trials, most, ranked, wanted) {
  if (trials.size <= most) return trials;
  const order = ranked.filter((trial) => trials.has(trial));
  const best = order.splice(-Math.ceil(most / 10));
  const count = most - best.length;
  const rest = Array.from({ length: count }, (_, i) => order[Math.floor((i * order.length) / count)]);
  return new Set([...wanted.filter((trial) => trials.has(trial)), ...best, ...rest]);
}
