// Joins the filters, the diagram, the inspector and the summary, and handles the keyboard.
"use strict";

class Page {
  wanted = null;  // The row that the reader chose last. While filters hide it, `chosen` is another.
  chosen = null;
  chain = null;   // The request whose steps are followed.

  constructor(capture) {
    this.capture = capture;
    this.address = new Address(capture);
    this.diagram = new Diagram(capture, row => this.choose(row));
    this.inspector = new Inspector(capture, (row, chain) => this.choose(row, chain));
    this.summary = new SummaryPanel(capture);
    this.filters = new Filters(capture, () => this.filter());
    document.addEventListener("keydown", event => this.onKey(event));
    window.addEventListener("hashchange", () => this.followAddress());

    document.title = `${capture.title} – weft decode`;
    byId("name").textContent = capture.title;
    byId("totals").textContent = describeTotals(capture);
    this.wanted = capture.rows.find(row => row.kind === "message") ?? null;
    this.filter();
    this.summary.setOpen(capture.opensAtSummary);
    this.followAddress();
  }

  followAddress() {
    const {row, notice} = this.address.read();
    this.notify(notice);
    if (!row) return;
    this.summary.setOpen(false);
    this.reveal(row);
  }

  // A notice takes height from the diagram, so it comes before a row is scrolled into view.
  notify(notice) {
    const contents = this.capture.totals?.contents ?? [];
    byId("notice").textContent =
      notice ?? (contents.length ? ["No iWARP or RoCEv2 message.", ...contents].join(" ") : "");
  }

  filter() {
    const rows = this.filters.matchingRows();
    this.diagram.show(rows);
    this.summary.show(rows);
    byId("shown").textContent = `${withCommas(rows.length)} of ${counted(this.capture.rows.length, "row")}`;
    this.display(this.wanted && this.diagram.has(this.wanted) ? this.wanted : rows[0] ?? null, this.chain);
  }

  choose(row, chain) {
    this.notify();
    this.reveal(row, chain);
    this.address.write(row);
  }

  // A row that the filters hide can be reached by its work request or address, and then they give way.
  reveal(row, chain) {
    this.wanted = row;
    if (!this.diagram.has(row)) this.clearFilters();
    this.display(row, chain);
  }

  display(row, chain) {
    this.chosen = row;
    this.chain = row?.chains.includes(chain) ? chain : row?.chains[0];
    this.diagram.choose(row, this.chain);
    this.inspector.show(row, this.chain);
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
  jump(rows, direction, chain) {
    if (!this.chosen) return;
    const here = this.chosen.index;
    const row = direction > 0 ? rows.find(other => other.index > here)
                              : rows.findLast(other => other.index < here);
    if (row) this.choose(row, chain);
  }

  onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const action = this.actionFor(event.key, event.target);
    if (!action) return;
    event.preventDefault();
    action();
  }

  actionFor(key, target) {
    const toDiagram = () => byId(this.summary.isOpen ? "summary" : "scroller").focus();
    if (key === "Escape") return () => { this.clearFilters(); toDiagram(); };
    if (target === byId("search")) return key === "Enter" || key === "ArrowDown" ? toDiagram : null;
    if (target === byId("connection")) return null;
    if (key === "/") return () => { byId("search").focus(); byId("search").select(); };
    if (key === "s") return () => this.summary.setOpen(!this.summary.isOpen);
    if (this.summary.isOpen) return null;
    const findings = () => this.diagram.rows.filter(row => row.severity);
    const steps = () => this.chain?.rows ?? [];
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
      "]": () => this.jump(steps(), 1, this.chain),
      "[": () => this.jump(steps(), -1, this.chain),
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
