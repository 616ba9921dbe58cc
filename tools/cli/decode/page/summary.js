// The summary panel: throughput over time, and each connection's operations and times.
"use strict";

const CARDS_AT_ONCE = 24;
const PLOT = {height: 190, left: 74, right: 8, top: 10, bottom: 22, barWidth: 8};

function withUnit(value, units) {
  let unit = 0;
  for (; Math.abs(value) >= 999.5 && unit + 1 < units.length; ++unit) value /= 1000;
  return `${unit === 0 || value >= 999.5 ? Math.round(value) : value.toPrecision(3)} ${units[unit]}`;
}
const asDuration = nanoseconds => withUnit(nanoseconds, ["ns", "µs", "ms", "s"]);
const asRate = bytesPerSecond => withUnit(bytesPerSecond, ["B/s", "kB/s", "MB/s", "GB/s", "TB/s"]);

// The least of 1, 2, 5, 10, 20 and so on that is not below `value`.
function roundedUp(value) {
  const decade = 10 ** Math.floor(Math.log10(value));
  return decade * [1, 2, 5, 10].find(factor => factor * decade >= value);
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

class SummaryPanel {
  #rows = [];

  constructor(capture) {
    this.capture = capture;
    new ResizeObserver(() => this.#drawPlot()).observe(byId("plot"));
    byId("toggle").addEventListener("click", () => this.setOpen(!this.isOpen));
  }

  get isOpen() { return !byId("summary").hidden; }

  setOpen(open) {
    byId("summary").hidden = !open;
    byId("toggle").setAttribute("aria-pressed", open);
    for (const id of ["diagram", "inspector"]) byId(id).inert = open;
    byId(open ? "summary" : "scroller").focus();
    this.show(this.#rows);
  }

  // The plot is of these rows, and the tables are of their connections.
  show(rows) {
    this.#rows = rows;
    if (!this.isOpen) return;
    this.#drawPlot();
    const numbers = new Set(rows.map(row => row.connection));
    byId("cards").replaceChildren();
    this.#addCards(this.capture.summaries.filter(summary => numbers.has(summary.number)));
  }

  #addCards(summaries) {
    byId("cards").append(...summaries.slice(0, CARDS_AT_ONCE).map(summary => this.#card(summary)));
    const rest = summaries.slice(CARDS_AT_ONCE);
    if (rest.length === 0) return;
    const more = element("button", "", `Show more of the other ${counted(rest.length, "connection")}`);
    more.addEventListener("click", () => { more.remove(); this.#addCards(rest); });
    byId("cards").append(more);
  }

  #card({number, showsRetransmissions, sides}) {
    const {protocol, ends} = this.capture.connections.get(number);
    const line = (tag, ...cells) =>
      element("tr", "", ...[0, 1, 2, 3, 4].map(i => element(tag, "", cells[i])));
    const tables = sides.map(([retransmissions, traffic, times], end) => element("table", "",
      element("caption", "", element("b", "", ends[end].name), " ", ends[end].address),
      line("th", "", "count", "bytes", ...(times.length ? ["median", "worst"] : [])),
      ...traffic.map(([name, count, bytes]) => line("td", name, withCommas(count), withCommas(bytes))),
      line("td", "retransmissions", showsRetransmissions ? withCommas(retransmissions) : "not traced"),
      ...times.map(([name, count, median, worst]) =>
        line("td", name, withCommas(count), "", asDuration(median), asDuration(worst)))));
    return element("article", "", element("h3", "", `Connection ${number}: ${protocol}`), ...tables);
  }

  #drawPlot() {
    if (!this.isOpen) return;
    const rows = this.#rows.filter(row => row.bytes > 0);
    if (rows.length === 0) {
      byId("plot-key").replaceChildren();
      return byId("plot").replaceChildren(element("p", "faint", "No row that is shown carries data."));
    }
    const width = Math.max(byId("plot").clientWidth - PLOT.left - PLOT.right, 2 * PLOT.barWidth);
    const first = rows.reduce((time, row) => Math.min(time, row.time), Infinity);
    const last = rows.reduce((time, row) => Math.max(time, row.time), -Infinity);
    const step = roundedUp(Math.max(1000, (last - first) / (width / PLOT.barWidth)));
    const start = Math.floor(first / step) * step;
    const bins = Array.from({length: Math.floor((last - start) / step) + 1}, () => [0, 0]);
    for (const row of rows) bins[Math.floor((row.time - start) / step)][row.end] += row.bytes;

    byId("plot").replaceChildren(plotOf(bins, start, step, width));
    const numbers = new Set(rows.map(row => row.connection));
    const connections = [...numbers].map(number => this.capture.connections.get(number));
    const senders = end => [...new Set(connections.map(({ends}) => ends[end].name))].join(" or ");
    byId("plot-key").replaceChildren(
      ...[0, 1].map(end => element("span", `from-${end}`, `from ${senders(end)}`)),
      element("span", "faint", `Payload of the rows shown, in steps of ${asDuration(step)}`));
  }
}

// Each bin holds the bytes that each end sent in one step of time.
function plotOf(bins, start, step, width) {
  const height = PLOT.height - PLOT.top - PLOT.bottom;
  const rateOf = bytes => bytes * 1e9 / step;
  const ceiling = roundedUp(rateOf(Math.max(...bins.map(([one, other]) => one + other))));
  const x = bin => PLOT.left + width * bin / bins.length;
  const y = rate => PLOT.top + height * (1 - rate / ceiling);
  const decimals = Math.max(0, 6 - Math.floor(Math.log10(step)));
  const timeOf = bin => `${((start + bin * step) / 1e6).toFixed(decimals)} ms`;

  const parts = [0, ceiling / 2, ceiling].flatMap(rate => [
    shape("line", {x1: x(0), x2: x(bins.length), y1: y(rate), y2: y(rate)}),
    shape("text", {x: x(0) - 6, y: y(rate) + 4, "text-anchor": "end"}, asRate(rate))]);
  const binsToALabel = roundedUp(Math.max(1, bins.length * 110 / width));
  for (let bin = 0; x(bin) < x(bins.length) - 40; bin += binsToALabel) {
    parts.push(shape("line", {x1: x(bin), x2: x(bin), y1: y(0), y2: y(0) + 5}),
               shape("text", {x: x(bin), y: PLOT.height - 4, "text-anchor": "middle"}, timeOf(bin)));
  }
  bins.forEach((sent, bin) => sent.forEach((bytes, end) => {
    if (bytes === 0) return;
    const top = y(rateOf(end === 0 ? bytes : sent[0] + bytes));
    const bar = {class: `from-${end}`, x: x(bin), y: top, width: x(1) - x(0) - 1,
                 height: Math.max(1, y(0) - y(rateOf(bytes)))};
    parts.push(shape("rect", bar,
      shape("title", {}, `${counted(bytes, "byte")} from ${timeOf(bin)}: ${asRate(rateOf(bytes))}`)));
  }));
  const size = {width: width + PLOT.left + PLOT.right, height: PLOT.height};
  return shape("svg", {...size, role: "img", "aria-label": "Throughput over time"}, ...parts);
}
