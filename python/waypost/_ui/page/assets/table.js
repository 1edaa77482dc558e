const ROW_HEIGHT = 28;
const SPARE_ROWS = 6;
const WIDTH_SAMPLE = 100;

// Only the rows in view exist. A column has a name, and a `value` to sort by or a `render`.
class VirtualTable {
  constructor(host, { isSelected, onChoose, onSort }) {
    Object.assign(this, { host, isSelected, onChoose, onSort, items: [], rows: [], columns: [], drawn: new Map() });
    // Without an `order` the items stay as they are given, which is about the `presumedOrder`.
    Object.assign(this, { order: null, presumedOrder: null });
    this.head = element("div", { className: "row head", role: "row" });
    this.body = element("div", { className: "rows", role: "rowgroup" });
    Object.assign(host, { role: "grid", tabIndex: 0 });
    host.append(this.head, this.body);
    host.addEventListener("scroll", () => this.fillView());
    host.addEventListener("keydown", (event) => this.step(event));
    new ResizeObserver(() => this.fillView()).observe(host);
  }

  show(columns, items, emptyText) {
    Object.assign(this, { columns, items, emptyText });
    const order = this.order ?? this.presumedOrder;
    const sorted = columns.find((column) => (column.key ?? column.name) === order?.key);
    this.rows = sorted && this.order ? sortedBy(items, sorted.value, this.order.descending) : items;
    const widths = columns.map((column) => column.width ?? this.measure(column));
    this.host.style.setProperty("--columns", widths.map((width) => `minmax(${width}px, ${width}fr)`).join(" "));
    this.host.style.setProperty("--least-width", `${widths.reduce((sum, width) => sum + width, 0)}px`);
    this.host.ariaRowCount = items.length + 1;
    const focused = [...this.head.children].indexOf(document.activeElement);
    this.head.replaceChildren(...columns.map((column) => this.heading(column, column === sorted && order)));
    this.head.children[focused]?.focus({ preventScroll: true });
    this.body.style.height = `${items.length * ROW_HEIGHT}px`;
    this.drawRows();
  }

  measure(column) {
    const sample = this.rows.slice(0, WIDTH_SAMPLE);
    column.isNumeric = sample.some((item) => typeof column.value?.(item) === "number");
    const longest = Math.max(column.name.length + 2, ...sample.map((item) => this.textOf(column, item).length));
    return Math.min(24 + 8 * longest, 340);
  }

  textOf(column, item) {
    return column.text ? column.text(item) : short(column.value(item));
  }

  heading(column, order) {
    const onclick = () => {
      this.order = { key: column.key ?? column.name, descending: Boolean(order) && !order.descending };
      this.onSort?.(this.order);
      this.host.scrollTop = 0;
      this.show(this.columns, this.items, this.emptyText);
    };
    const className = column.isNumeric ? "numeric" : "";
    const properties = { role: "columnheader", title: column.name, disabled: !column.value, className, onclick };
    const button = element("button", properties, column.name);
    if (order) button.ariaSort = order.descending ? "descending" : "ascending";
    return button;
  }

  drawRows() {
    this.drawn = new Map();
    this.body.replaceChildren();
    if (!this.rows.length) this.body.append(element("p", { className: "empty" }, this.emptyText ?? ""));
    this.fillView();
  }

  // Rows that stay in view are left alone, so that a scroll or a resize loses no click on one.
  fillView() {
    const top = Math.floor(this.host.scrollTop / ROW_HEIGHT);
    const first = Math.max(0, top - SPARE_ROWS);
    const end = Math.min(top + Math.ceil(this.host.clientHeight / ROW_HEIGHT) + SPARE_ROWS, this.rows.length);
    for (const [place, row] of this.drawn) {
      if (place >= first && place < end) continue;
      row.remove();
      this.drawn.delete(place);
    }
    for (let place = end - 1; place >= first; place--) {
      if (this.drawn.has(place)) continue;
      this.drawn.set(place, this.body.insertBefore(this.row(this.rows[place], place), this.drawn.get(place + 1) ?? null));
    }
  }

  row(item, place) {
    const cells = this.columns.map((column) => {
      if (column.render) return element("div", { role: "gridcell" }, column.render(item, place));
      const text = this.textOf(column, item);
      const className = column.isNumeric ? "numeric" : (column.className?.(item) ?? "");
      return element("div", { role: "gridcell", className, title: column.title?.(item) ?? text }, text);
    });
    const row = element("div", { className: "row", role: "row", ariaRowIndex: place + 2 }, ...cells);
    row.ariaSelected = this.isSelected(item);
    row.onclick = () => this.choose(place);
    return styled(row, { top: `${place * ROW_HEIGHT}px` });
  }

  choose(place) {
    this.cursor = place;
    this.onChoose(this.rows[place]);
  }

  step(event) {
    const direction = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!direction || !this.rows.length || this.host.ariaMultiSelectable) return;
    event.preventDefault();
    const isSelected = (item) => item && this.isSelected(item);
    const from = isSelected(this.rows[this.cursor]) ? this.cursor : this.rows.findIndex(isSelected);
    const place = Math.max(0, Math.min(from + direction, this.rows.length - 1));
    const lowest = (place + 2) * ROW_HEIGHT - this.host.clientHeight;
    this.host.scrollTop = Math.max(lowest, Math.min(this.host.scrollTop, place * ROW_HEIGHT));
    this.choose(place);
  }
}
