// The controls that choose which rows the diagram shows.
"use strict";

// A list of more connections is slow to open. The words of the filter reach any of them.
const MOST_CONNECTIONS_LISTED = 500;

function textOf(row) {
  row.text ??= [row.op, row.title, row.summary, row.recorded,
                ...row.findings.flatMap(({severity, rule, text, source}) => [severity, rule, text, source]),
  ].join(" ").toLowerCase();
  return row.text;
}

function testFor(word) {
  if (word.length > 1 && word.startsWith("-")) {
    const test = testFor(word.slice(1));
    return row => !test(row);
  }
  const [, key, number] = word.match(/^(frame:|#)(\d+|\d+:\d+)$/) ?? [];
  if (key === "#") return row => row.connection === Number(number);
  if (key) return row => isInFrame(row, row.file && !number.includes(":") ? `1:${number}` : number);
  return row => textOf(row).includes(word);
}

class Filters {
  #operations = new Set();

  constructor(capture, onChange) {
    this.capture = capture;
    for (const id of ["search", "connection", "faults"]) {
      byId(id).addEventListener(id === "search" ? "input" : "change", onChange);
    }
    for (const {number, ends} of [...capture.connections.values()].slice(0, MOST_CONNECTIONS_LISTED)) {
      byId("connection").append(new Option(`#${number} ${ends[0].address} – ${ends[1].address}`, number));
    }
    if (capture.connections.size > MOST_CONNECTIONS_LISTED) {
      const rest = new Option(`For the others, filter by #${MOST_CONNECTIONS_LISTED + 1} and so on`);
      rest.disabled = true;
      byId("connection").append(rest);
    }

    const counts = new Map();
    for (const row of capture.rows) counts.set(row.op, (counts.get(row.op) ?? 0) + 1);
    for (const [op, count] of counts) {
      const button = element("button", "", op, " ", element("small", "", withCommas(count)));
      button.dataset.op = op;
      button.setAttribute("aria-pressed", false);
      button.addEventListener("click", () => {
        if (!this.#operations.delete(op)) this.#operations.add(op);
        button.setAttribute("aria-pressed", this.#operations.has(op));
        onChange();
      });
      byId("operations").append(button);
    }
  }

  clear() {
    byId("search").value = "";
    byId("connection").value = "0";
    byId("faults").checked = false;
    this.#operations.clear();
    for (const button of byId("operations").children) button.setAttribute("aria-pressed", false);
  }

  matchingRows() {
    const tests = byId("search").value.toLowerCase().split(/\s+/).filter(word => word).map(testFor);
    const connection = Number(byId("connection").value);
    if (connection) tests.unshift(row => row.connection === connection);
    if (byId("faults").checked) tests.unshift(row => row.severity);
    if (this.#operations.size) tests.unshift(row => this.#operations.has(row.op));
    return this.capture.rows.filter(row => tests.every(test => test(row)));
  }
}
