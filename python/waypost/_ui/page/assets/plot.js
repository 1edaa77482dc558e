const LINES_PER_FRAME = 400;
const FEW_LINES = 60;
const DRAG_PIXELS = 4;
const REACH_PIXELS = 8;

// Canvases for the grid, the data, the labels and the highlights, so that each is redrawn alone.
// The view supplies draw, highlight and find, and may supply drag, dragged and click.
class Plot {
  constructor(host, view) {
    Object.assign(this, { host, view, hovered: null, press: null });
    const layers = [0, 1, 2, 3].map(() => host.appendChild(element("canvas")).getContext("2d"));
    [this.grid, this.lines, this.overlay, this.labels] = this.layers = layers;
    new ResizeObserver(() => {
      const isResized = host.clientWidth !== this.width || host.clientHeight !== this.height;
      if (this.width && host.clientWidth && isResized) view.draw();
    }).observe(host);
    host.onpointerdown = (event) => {
      this.press = this.pointOf(event);
      host.setPointerCapture(event.pointerId);
    };
    host.onpointermove = (event) => this.move(event);
    host.onpointerup = (event) => this.release(this.pointOf(event));
    host.onpointerleave = (event) => {
      this.press = null;
      this.hover(event, null);
    };
  }

  reset(margin) {
    cancelAnimationFrame(this.frame);
    this.host.ariaBusy = false;
    [this.width, this.height] = [this.host.clientWidth, this.host.clientHeight];
    this.box = { ...margin, right: this.width - margin.right, bottom: this.height - margin.bottom };
    for (const layer of this.layers) {
      layer.canvas.width = this.width * devicePixelRatio;
      layer.canvas.height = this.height * devicePixelRatio;
      layer.scale(devicePixelRatio, devicePixelRatio);
      Object.assign(layer, { font: "11px system-ui, sans-serif", textBaseline: "middle", lineJoin: "round" });
    }
    this.grid.strokeStyle = themeColor("rule");
    Object.assign(this.labels, { fillStyle: themeColor("muted"), strokeStyle: themeColor("card"), lineWidth: 3 });
  }

  x = (fraction) => this.box.left + fraction * (this.box.right - this.box.left);
  y = (fraction) => this.box.bottom - fraction * (this.box.bottom - this.box.top);

  label(text, x, y, align, maxWidth = Infinity) {
    let shown = text.slice(0, 80);
    while (shown.length > 2 && this.labels.measureText(shown).width > maxWidth) shown = `${shown.slice(0, -2)}…`;
    this.labels.textAlign = align;
    this.labels.strokeText(shown, x, y);
    this.labels.fillText(shown, x, y);
  }

  say(text) {
    this.label(text, this.width / 2, this.height / 2, "center");
  }

  rule(x0, y0, x1, y1) {
    strokeLine(this.grid, [x0, y0, x1, y1].map((at) => Math.round(at) + 0.5));
  }

  ruleAcross(scale, format, leastStep) {
    for (const tick of scale.ticks(Math.max(2, this.width / 100), leastStep)) {
      const x = this.x(scale.place(tick));
      this.rule(x, this.box.top, x, this.box.bottom);
      this.label(format(tick), x, this.box.bottom + 12, "center");
    }
  }

  // The best trials are drawn first and stay on top. The rest fill in behind, a few per frame.
  drawLines(trials, pointsOf) {
    const colorOf = rankColors(trials.length);
    this.lines.globalCompositeOperation = "destination-over";
    this.lines.lineWidth = trials.length <= FEW_LINES ? 1.6 : 1 / devicePixelRatio;
    const drawFrom = (first) => {
      trials.slice(first, first + LINES_PER_FRAME).forEach((trial, i) => {
        this.lines.strokeStyle = colorOf(first + i);
        strokeLine(this.lines, pointsOf(trial));
      });
      const next = first + LINES_PER_FRAME;
      this.host.ariaBusy = next < trials.length;
      if (next < trials.length) this.frame = requestAnimationFrame(() => drawFrom(next));
    };
    drawFrom(0);
  }

  // Clears the highlights, and has `mark` draw the hovered and the selected trial.
  highlight(mark) {
    this.overlay.clearRect(0, 0, this.width, this.height);
    for (const [index, color] of [[this.hovered, "ink"], [state.selected, "mark"]]) {
      Object.assign(this.overlay, { strokeStyle: themeColor(color), lineWidth: 2.5 });
      if (state.data.trials[index]) mark(state.data.trials[index]);
    }
  }

  shade(x, y, width, height) {
    this.overlay.fillStyle = `${themeColor("mark")}55`;
    this.overlay.fillRect(x, y, width, height);
  }

  pointOf(event) {
    const { left, top } = this.host.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  }

  isDrag(point) {
    return this.press && this.view.drag && Math.hypot(point.x - this.press.x, point.y - this.press.y) > DRAG_PIXELS;
  }

  move(event) {
    const point = this.pointOf(event);
    const isDrag = this.isDrag(point);
    this.hover(event, isDrag ? null : this.view.find(point));
    if (isDrag) this.view.drag(this.press, point);
  }

  hover(event, found) {
    this.hovered = found?.trial.index ?? null;
    showTip(event, found?.text);
    this.view.highlight();
  }

  release(point) {
    if (this.isDrag(point)) {
      this.view.dragged(this.press, point);
    } else if (this.press && !this.view.click?.(point)) {
      const found = this.view.find(point);
      if (found) select(found.trial.index);
    }
    this.press = null;
  }
}

// Points are x and y in turn. NaN and going backwards break the line, and a lone point is a dot.
function strokeLine(context, points) {
  const joins = (i) => points[i] <= points[i + 2] && !Number.isNaN(points[i + 1] + points[i + 3]);
  context.beginPath();
  for (let i = 0; i < points.length; i += 2) {
    const [x, y] = [points[i], points[i + 1]];
    if (i > 0 && joins(i - 2)) context.lineTo(x, y);
    else if (joins(i)) context.moveTo(x, y);
    else context.rect(x - 1, y - 1, 2, 2);
  }
  context.stroke();
}

// The trial whose line passes closest to the point, and the nearest of that line's vertices.
function nearestLine(trials, pointsOf, { x, y }) {
  let nearest = null;
  let least = REACH_PIXELS;
  for (const trial of trials) {
    const points = pointsOf(trial);
    for (let i = 0; i < points.length; i += 2) {
      const share = (x - points[i]) / (points[i + 2] - points[i]);
      const crosses = share >= 0 && share <= 1 && points[i] < points[i + 2];
      if (!crosses && Math.abs(x - points[i]) > least) continue;
      const distance = crosses
        ? Math.abs(points[i + 1] + share * (points[i + 3] - points[i + 1]) - y)
        : Math.hypot(x - points[i], y - points[i + 1]);
      if (distance < least) [least, nearest] = [distance, { trial, vertex: i / 2 + Number(crosses && share > 0.5) }];
    }
  }
  return nearest;
}

function cachedByTrial(compute) {
  const cache = new Map();
  return (trial) => cache.get(trial) ?? cache.set(trial, compute(trial)).get(trial);
}
