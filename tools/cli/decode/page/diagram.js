// The sequence diagram. Only the rows in view exist as elements, so its cost does not depend on their number.
"use strict";

const ROW_HEIGHT = 36;
// Browsers limit an element's height. Beyond this, a pixel of scrolling stands for more than one.
const MOST_PIXELS = 8e6;

function badgeElement({severity, rule, text}) {
  const badge = element("span", `badge ${severity}`, `${severity}: ${rule}`);
  badge.title = `${severity}: ${text}`;
  return badge;
}

class Diagram {
  rows = [];
  #chosen = null;
  #related = new Set();
  #scroller = byId("scroller");

  constructor(capture, onChoice) {
    this.capture = capture;
    this.#scroller.addEventListener("scroll", () => this.#draw());
    new ResizeObserver(() => this.#draw()).observe(this.#scroller);
    byId("rows").addEventListener("mousedown", event => {
      const index = event.target.closest(".row")?.dataset.index;
      if (index !== undefined) onChoice(capture.rows[index]);
    });
  }

  get rowsInView() { return Math.max(1, Math.floor(this.#scroller.clientHeight / ROW_HEIGHT)); }

  show(rows) {
    this.rows = rows;
    byId("extent").style.height = `${Math.min(rows.length * ROW_HEIGHT, MOST_PIXELS)}px`;
    this.#scroller.scrollTop = 0;
    this.#draw();
  }

  // The position of `row` among those shown, or of the first one after it.
  positionOf(row) {
    let [low, high] = [0, this.rows.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.rows[middle].index < row.index) low = middle + 1; else high = middle;
    }
    return low;
  }

  has(row) { return this.rows[this.positionOf(row)] === row; }

  choose(row, chain) {
    this.#chosen = row;
    this.#related = new Set(chain?.rows);
    if (row) {
      const {connections} = this.capture;
      this.#nameEnds(connections.get(row.connection) ?? connections.values().next().value);
      this.#reveal(this.positionOf(row) * ROW_HEIGHT);
    }
    this.#draw();
  }

  get #scale() {
    const view = this.#scroller.clientHeight;
    return Math.max(1, (this.rows.length * ROW_HEIGHT - view) / (MOST_PIXELS - view));
  }

  #reveal(y) {
    const view = this.#scroller.clientHeight;
    const top = this.#scroller.scrollTop * this.#scale;
    const margin = Math.min(2 * ROW_HEIGHT, view / 4);
    const [highest, lowest] = [y - margin, y + ROW_HEIGHT + margin - view];
    const isFar = y < top - view || y > top + 2 * view;
    const wanted = isFar ? y - view / 2 : Math.min(highest, Math.max(lowest, top));
    if (wanted !== top) this.#scroller.scrollTop = wanted / this.#scale;
  }

  #nameEnds(connection) {
    if (!connection) return;
    document.querySelectorAll("#ends .end").forEach((end, i) => {
      const {name, address, file = ""} = connection.ends[i];
      end.querySelector("b").textContent = name;
      end.querySelector("small").textContent = address;
      end.querySelector("em").textContent = file;
    });
    const hasRoles = connection.ends[0].name === "client";
    document.querySelector("#ends .wire").replaceChildren(
      `${connection.protocol}, connection ${connection.number}`,
      element("p", "", !hasRoles && "No set-up was seen, so the ends are called A and B."));
  }

  #draw() {
    const scrolled = this.#scroller.scrollTop;
    const top = scrolled * this.#scale;
    const first = Math.max(0, Math.floor(top / ROW_HEIGHT) - 8);
    const visible = this.rows.slice(first, first + this.rowsInView + 18);
    byId("rows").style.transform = `translateY(${scrolled - top + first * ROW_HEIGHT}px)`;
    byId("rows").replaceChildren(...visible.map((row, i) => this.#rowElement(row, first + i)));
    this.#scroller.setAttribute("aria-activedescendant", this.#chosen ? `row-${this.#chosen.index}` : "");
  }

  #rowElement(row, position) {
    const badges = row.kind === "message" ? row.findings.map(badgeElement) : [];
    // An end's lane has room for a title only, and on a narrow screen not even for that.
    const label = element("div", "label", element("b", "", row.title), " ", ...badges,
                          !row.isAtEnd && row.summary);
    const remark = row.isAtEnd && element("div", `remark ${row.end === 0 ? "" : "of-second"}`,
                                          element("b", "", `${row.title} `), row.summary);
    const drawn = element("div", `mark ${this.#shapeOf(row)}`, label);
    const gutter = element("div", "gutter",
      element("span", "", row.kind !== "finding" && row.frame),
      element("span", "", (row.time / 1e6).toFixed(3)),
      this.capture.connections.size > 1 && row.connection && element("i", "", `#${row.connection}`));
    const made = element("div", `row lanes ${row.kind} ${row.severity ?? ""}`,
      gutter, element("div", "lifelines first"), element("div", "lifelines second"), drawn, remark);
    made.classList.toggle("related", this.#related.has(row));
    made.classList.toggle("failed", row.hasFailed === true);
    made.id = `row-${row.index}`;
    made.title = [`${row.title} ${row.summary}`, ...badges.map(badge => badge.title)].join("\n");
    made.dataset.index = row.index;
    made.dataset.op = row.op;
    made.setAttribute("role", "option");
    made.setAttribute("aria-selected", row === this.#chosen);
    made.setAttribute("aria-posinset", position + 1);
    made.setAttribute("aria-setsize", this.rows.length);
    return made;
  }

  #shapeOf(row) {
    if (row.kind === "message") return `on-wire arrow ${row.end === 0 ? "rightwards" : "leftwards"}`;
    if (!row.isAtEnd) return "aside";
    const lane = row.end === 0 ? "at-first" : "at-second";
    const flow = EVENT_KINDS.get(row.op)?.flow;
    if (!flow) return lane;
    return `${lane} arrow ${flow} ${(flow === "down") === (row.end === 0) ? "rightwards" : "leftwards"}`;
  }
}
