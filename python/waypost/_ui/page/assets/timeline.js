const TALLEST_SLOT = 56;
const LEAST_MARKED_PIXELS = 3;
const ENDING_MARKS = { failed: "✕", interrupted: "○" };

class TimelineView {
  plot = new Plot(byId("timeline"), this);
  zoom = null;

  constructor() {
    this.plot.host.ondblclick = () => {
      this.zoom = null;
      this.draw();
    };
  }

  draw() {
    const { plot } = this;
    const { slots, spans, seconds, began } = state.data.timeline;
    const count = (test) => spans.filter(test).length;
    byId("timeline-note").textContent =
      `${plural(spans.length, "start")}, ${plural(count((span) => span.ending === "paused"), "pause")} and ` +
      `${plural(count((span) => span.rescaled), "rescale")} since ${new Date(began * 1000).toLocaleString()}. ` +
      "Drag to zoom in, double-click to zoom out.";
    plot.host.style.height = `min(${Math.max(slots, 2) * TALLEST_SLOT + 32}px, 70vh)`;
    plot.reset({ left: 52, right: 20, top: 10, bottom: 22 });
    const [start, end] = this.zoom ?? [0, seconds];
    this.scale = numericScale(start, end);
    this.slotHeight = (plot.box.bottom - plot.box.top) / Math.max(slots, 1);
    this.spans = spans.filter((span) => span.end >= start && span.start <= end);
    if (!spans.length) return plot.say("No trial has started.");

    plot.ruleAcross(this.scale, (tick) => (tick < 60 || end - start < 10 ? `${short(tick, 8)}s` : duration(tick)));
    for (let slot = 0; slot < slots; slot += Math.ceil(16 / this.slotHeight)) {
      plot.label(`slot ${slot + 1}`, plot.box.left - 8, plot.box.top + (slot + 0.5) * this.slotHeight, "right");
    }
    this.drawSpans();
    this.highlight();
  }

  boxesOf(span) {
    const [left, right] = [span.start, span.end].map((time) => this.plot.x(Math.min(1, Math.max(0, this.scale.place(time)))));
    const gap = this.slotHeight * 0.12;
    const topOf = (slot) => this.plot.box.top + slot * this.slotHeight + gap;
    return span.slots.map((slot) => [left, topOf(slot), Math.max(right - left - 1, 1), this.slotHeight - 2 * gap]);
  }

  drawSpans() {
    const { lines, labels } = this.plot;
    const [ink, bad, faded] = ["ink", "bad", "rule"].map(themeColor);
    const tone = document.documentElement.dataset.theme === "dark" ? "38% 38%" : "62% 78%";
    labels.textAlign = "center";
    for (const span of this.spans) {
      const trial = state.data.trials[span.trial];
      for (const [x, y, width, height] of this.boxesOf(span)) {
        // The step keeps adjacent trials' hues apart, and the range leaves red for failures.
        lines.fillStyle = trial.isShown ? `hsl(${45 + ((165 + span.trial * 97) % 254)} ${tone})` : faded;
        lines.fillRect(x, y, width, height);
        if (!trial.isShown) continue;
        lines.fillStyle = ink;
        if (span.ending === "paused" && width >= LEAST_MARKED_PIXELS) lines.fillRect(x + width - 2, y, 2, height);
        if (width > 26 && height > 11) lines.fillText(`#${span.trial}`, x + (span.rescaled ? 12 : 4), y + height / 2, width - 8);
        if (span.rescaled) this.mark("◆", ink, x, y + height / 2);
        if (span.ending in ENDING_MARKS) {
          this.mark(ENDING_MARKS[span.ending], span.ending === "failed" ? bad : ink, x + width, y + height / 2);
        }
      }
    }
  }

  mark(symbol, color, x, y) {
    Object.assign(this.plot.labels, { fillStyle: color, font: "bold 15px system-ui, sans-serif" });
    this.plot.label(symbol, x, y, "center");
  }

  // A dashed line joins a trial's attempts across its pauses.
  highlight() {
    const { overlay } = this.plot;
    this.plot.highlight((trial) => {
      let before = null;
      overlay.lineWidth = 1.5;
      for (const span of this.spans.filter((each) => each.trial === trial.index)) {
        const boxes = this.boxesOf(span);
        boxes.forEach((box) => overlay.strokeRect(...box));
        const [x, y, width, height] = boxes[0];
        overlay.setLineDash([3, 3]);
        if (before) strokeLine(overlay, [...before, x, y + height / 2]);
        overlay.setLineDash([]);
        before = [x + width, y + height / 2];
      }
    });
  }

  find({ x, y }) {
    const covers = ([left, top, width, height]) => x >= left - 1 && x <= left + width + 1 && y >= top && y <= top + height;
    const span = this.spans.find((each) => this.boxesOf(each).some(covers));
    if (!span) return null;
    const trial = state.data.trials[span.trial];
    const size = `${span.rescaled ? "rescaled, " : ""}${plural(span.slots.length, "worker")}`;
    const work = `iteration ${span.from} to ${span.to} in ${duration(span.end - span.start)}`;
    return { trial, text: [trial.label, work, size, span.ending].join("\n") };
  }

  drag(from, to) {
    const { top, bottom } = this.plot.box;
    this.plot.shade(from.x, top, to.x - from.x, bottom - top);
  }

  dragged(from, to) {
    const { left, right } = this.plot.box;
    const timeAt = (x) => this.scale.valueAt(Math.min(1, Math.max(0, (x - left) / (right - left))));
    const zoom = [Math.min(from.x, to.x), Math.max(from.x, to.x)].map(timeAt);
    if (zoom[0] < zoom[1]) this.zoom = zoom;
    this.draw();
  }
}
