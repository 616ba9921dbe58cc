// Joins the filters, the diagram and the inspector, and handles the keyboard.
"use strict";

class Page {
  chosen = null;

  constructor(capture) {
    this.capture = capture;
    this.diagram = new Diagram(capture, row => this.choose(row));
    this.inspector = new Inspector(capture, row => this.choose(row));
    this.filters = new Filters(capture, () => this.filter());
    document.addEventListener("keydown", event => this.onKey(event));
    window.addEventListener("hashchange", () => this.choose(this.linkedRow() ?? this.chosen));

    document.title = `${capture.name} – weft decode`;
    byId("name").textContent = capture.name;
    byId("totals").textContent = describeTotals(capture);
    this.chosen = this.linkedRow() ?? capture.rows.find(row => row.kind === "message") ?? null;
    this.filter();
    byId("scroller").focus();
  }

  // `page.html#frame=12` opens at the first message of that frame.
  linkedRow() {
    const frame = Number(location.hash.match(/^#frame=(\d+)$/)?.[1]);
    return this.capture.rows.find(row => row.kind === "message" && row.frame === frame);
  }

  filter() {
    const rows = this.filters.matchingRows();
    this.diagram.show(rows);
    byId("shown").textContent = `${withCommas(rows.length)} of ${counted(this.capture.rows.length, "row")}`;
    this.choose(this.chosen && this.diagram.has(this.chosen) ? this.chosen : rows[0] ?? null);
  }

  // A row that the filters hide can be reached through its work request, and then they give way.
  choose(row) {
    this.chosen = row;
    if (row && !this.diagram.has(row)) return this.clearFilters();
    this.diagram.choose(row);
    this.inspector.show(row);
  }

  clearFilters() {
    this.filters.clear();
    this.filter();
  }

  move(distance) {
    if (!this.chosen) return;
    const {rows} = this.diagram;
    this.choose(rows[Math.max(0, Math.min(rows.length - 1, this.diagram.positionOf(this.chosen) + distance))]);
  }

  // Chooses the nearest of `rows` after the chosen one, or before it.
  jump(rows, direction) {
    if (!this.chosen) return;
    const here = this.chosen.index;
    const row = direction > 0 ? rows.find(other => other.index > here)
                              : rows.findLast(other => other.index < here);
    if (row) this.choose(row);
  }

  onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const action = this.actionFor(event.key, event.target);
    if (!action) return;
    event.preventDefault();
    action();
  }

  actionFor(key, target) {
    const toDiagram = () => byId("scroller").focus();
    if (key === "Escape") return () => { this.clearFilters(); toDiagram(); };
    if (target === byId("search")) return key === "Enter" || key === "ArrowDown" ? toDiagram : null;
    if (target === byId("connection")) return null;
    const findings = () => this.diagram.rows.filter(row => row.severity);
    const steps = () => this.capture.requests.get(this.chosen?.request) ?? [];
    return {
      "ArrowDown": () => this.move(1),
      "ArrowUp": () => this.move(-1),
      "j": () => this.move(1),
      "k": () => this.move(-1),
      "PageDown": () => this.move(this.diagram.rowsInView),
      "PageUp": () => this.move(-this.diagram.rowsInView),
      "Home": () => this.move(-Infinity),
      "End": () => this.move(Infinity),
      "ArrowRight": () => this.inspector.stepField(1),
      "ArrowLeft": () => this.inspector.stepField(-1),
      "n": () => this.jump(findings(), 1),
      "p": () => this.jump(findings(), -1),
      "]": () => this.jump(steps(), 1),
      "[": () => this.jump(steps(), -1),
      "/": () => { byId("search").focus(); byId("search").select(); },
    }[key];
  }
}

function describeTotals({totals, connections}) {
  if (!totals) return "This page was cut short, and holds only the start of the capture.";
  return [counted(totals.messages, "message"), totals.events && counted(totals.events, "verbs event"),
          counted(connections.size, "connection"), counted(totals.errors, "error"),
          totals.warnings && counted(totals.warnings, "warning")].filter(part => part).join(" · ");
}

document.addEventListener("DOMContentLoaded", async () => {
  if (!window.DecompressionStream) {
    byId("totals").textContent = "This browser is too old: the page needs DecompressionStream.";
    return;
  }
  const capture = new Capture();
  await capture.load();
  new Page(capture);
  document.body.setAttribute("aria-busy", false);
});
