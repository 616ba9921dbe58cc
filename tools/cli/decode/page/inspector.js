// Shows the chosen row: a message's bytes by layer with each field explained, or an event's details.
"use strict";

const BYTES_IN_A_LINE = 16;
// Longer runs of payload are folded, so that the trailer and the fields stay in view.
const MOST_PAYLOAD_LINES = 3;
const MOST_STEPS = 9;
const MOST_CHAINS = 2;  // One ACK can be a step of any number of requests.

const LAYER_NAMES = {
  MPA: "MPA: framing on TCP",
  DDP: "DDP: where the data goes",
  RDMAP: "RDMAP: the operation",
  IB: "InfiniBand transport",
  CM: "Connection manager",
  payload: "The program's data",
};

const layerClass = layer => `layer-${layer.toLowerCase()}`;
const hex = (number, digits) => number.toString(16).padStart(digits, "0");

class Inspector {
  #panel = byId("inspector");
  #row = null;
  #fields = [];  // Each with its `line` in the list and its `cells` in the dump.
  #current = -1;

  constructor(capture, onChoice) {
    this.capture = capture;
    this.onChoice = onChoice;
  }

  async show(row, chain) {
    this.#row = row;
    const details = row && await this.capture.detailsOf(row).catch(() => null);
    if (this.#row !== row) return;
    this.#fields = [];
    this.#current = -1;
    this.#panel.dataset.index = row?.index ?? "";
    if (!row) return this.#panel.replaceChildren(element("p", "faint", "There is no row to show."));

    const chains = row.chains.filter((each, i) => i < MOST_CHAINS || each === chain);
    const about = element("div", "about",
      element("h2", "", row.title), element("p", "faint", this.#whereabouts(row, details)),
      row.kind !== "finding" && element("p", "", row.summary), ...row.findings.map(findingElement),
      ...chains.map(each => this.#steps(row, each, each === chain)), this.#copies(row),
      !details && element("p", "faint", "The page was cut short, and lacks this row's details."));
    const hasBytes = details && row.kind === "message";
    this.#panel.classList.toggle("has-bytes", Boolean(hasBytes));
    const body = hasBytes ? this.#message(details) : eventElements(row, details ?? []);
    this.#panel.replaceChildren(about, ...body);
    this.#panel.scrollTop = 0;
  }

  stepField(step) {
    const count = this.#fields.length;
    if (count === 0) return;
    this.#light(this.#current < 0 && step < 0 ? count - 1 : (this.#current + step + count) % count);
  }

  #whereabouts(row, details) {
    const {ends, protocol} = this.capture.connections.get(row.connection) ?? {};
    if (row.kind === "finding") return "About the capture";
    const parts = row.kind === "event"
      ? [ends ? `Verbs event at ${ends[row.end].name}` : "Verbs event"]
      : [ends && `${ends[row.end].name} → ${ends[1 - row.end].name}`,
         details && counted(details.size, "byte"),
         row.crc && `${protocol === "iWARP" ? "CRC" : "ICRC"} ${row.crc}`];
    return [`Frame ${this.#inWords(row.frame)}`, ...parts].filter(part => part).join(" · ");
  }

  #inWords(frame) {
    const [file, number] = frame.split(":");
    return number ? `${number} of ${this.capture.files[file - 1]}` : frame;
  }

  #copies({copies, time}) {
    const sightings = copies?.map(([frame, then]) =>
      `frame ${this.#inWords(frame)}, ${asDuration(Math.max(0, then - time))} later`);
    return copies && element("p", "faint", `Also ${sightings.join("; ")}`);
  }

  // The work request's way from post to completion. Of a long one: both ends, and the chosen row.
  #steps(row, chain, isFollowed) {
    const all = chain.rows;
    if (all.length < 2) return null;
    const list = element("nav", `steps ${isFollowed ? "followed" : ""}`);
    list.setAttribute("aria-label", chain.title);
    all.forEach((step, i) => {
      if (all.length > MOST_STEPS && i > 1 && i < all.length - 2 && step !== row) {
        if (list.lastChild.tagName === "BUTTON") list.append(element("span", "", "…"));
        return;
      }
      const isAtPeer = step.kind === "event" && step.end !== all[0].end;
      const button = element("button", "", step.title, isAtPeer && " at the peer");
      button.setAttribute("aria-current", step === row);
      button.addEventListener("click", () => this.onChoice(step, chain));
      list.append(button);
    });
    return list;
  }

  #message(details) {
    this.#fields = details.fields.map(field => ({...field, cells: []}));
    const layers = [...new Set(this.#fields.map(field => field.layer))];
    const legend = layers.map(layer => element("span", layerClass(layer), LAYER_NAMES[layer] ?? layer));
    const dump = this.#dump(details);
    return [element("div", "bytes", element("div", "legend", ...legend), dump),
            element("div", "fields", ...this.#fields.map((field, i) => this.#fieldElement(field, i)))];
  }

  #fieldElement(field, number) {
    const range = (first, count) => count > 1 ? `${first}–${first + count - 1}` : String(first);
    const bits = field.bits && `, ${field.bits > 1 ? "bits" : "bit"} ${range(field.bit, field.bits)}`;
    field.line = element("div", `field ${layerClass(field.layer)}`,
      element("span", "offset", range(field.offset, field.length)),
      element("div", "", element("small", "", field.layer, bits), element("b", "", field.name), " ",
              element("code", "", field.value)),
      element("p", "", field.explanation, " ", element("cite", "", field.source)));
    field.line.addEventListener("mousemove", () => this.#light(number, field.line));
    return field.line;
  }

  #dump({size, captured, head, tail}) {
    const tailStart = captured - tail.length;
    const byteAt = at => at < head.length ? head[at] : tail[at - tailStart];
    // Where fields overlap, the later one is on top: a marker lies within the field that it interrupts.
    const owners = new Int32Array(captured).fill(-1);
    this.#fields.forEach((field, i) => owners.fill(i, field.offset, field.offset + field.length));

    const runs = [];
    for (let start = 0; start < captured; start += BYTES_IN_A_LINE) {
      const end = Math.min(start + BYTES_IN_A_LINE, captured);
      const isPayload = owners.subarray(start, end).every(owner => this.#fields[owner]?.layer === "payload");
      const kind = start >= head.length && end <= tailStart ? "absent" : isPayload ? "payload" : "headers";
      if (runs.at(-1)?.kind !== kind) runs.push({kind, starts: []});
      runs.at(-1).starts.push(start);
    }

    const lines = starts => starts.map(start => this.#line(start, byteAt, owners));
    const dump = element("div", "dump");
    for (const {kind, starts} of runs) {
      if (kind === "absent") {
        dump.append(gapElement(tailStart - head.length, "left out of this page"));
      } else if (kind === "payload" && starts.length > MOST_PAYLOAD_LINES) {
        const fold = element("button", "fold", `show ${counted(starts.length - 1, "more line")} of data`);
        fold.addEventListener("click", () => fold.replaceWith(...lines(starts.slice(1))));
        dump.append(...lines(starts.slice(0, 1)), fold);
      } else {
        dump.append(...lines(starts));
      }
    }
    if (captured < size) dump.append(gapElement(size - captured, "not captured"));
    return dump;
  }

  #line(start, byteAt, owners) {
    const line = element("div", "line", element("span", "offset", String(start)));
    let text = "";
    for (let at = start; at < start + BYTES_IN_A_LINE; ++at) {
      const byte = byteAt(at);
      const cell = element("span", "byte", byte !== undefined && hex(byte, 2));
      line.append(cell);
      text += byte === undefined ? " " : byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "·";
      const owner = this.#fields[owners[at]];
      if (byte === undefined || !owner) continue;
      cell.classList.add(layerClass(owner.layer));
      cell.classList.toggle("starts", owners[at] !== owners[at - 1]);
      for (const type of ["mousemove", "click"])
        cell.addEventListener(type, () => this.#light(owners[at], cell));
      for (const field of owner.name === "Marker" ? [owner] : this.#fields) {
        if (at >= field.offset && at < field.offset + field.length) field.cells.push(cell);
      }
    }
    line.append(element("span", "text", text));
    return line;
  }

  // The field and its bytes each scroll into view, except for the one that the pointer is on.
  #light(number, pointedAt) {
    for (const lit of this.#panel.querySelectorAll(".lit")) lit.classList.remove("lit");
    this.#current = number;
    const field = this.#fields[number];
    for (const part of [field.line, ...field.cells]) part.classList.add("lit");
    if (pointedAt !== field.line) field.line.scrollIntoView({block: "nearest"});
    if (field.cells.includes(pointedAt)) return;
    for (const cell of [field.cells.at(-1), field.cells[0]]) cell?.scrollIntoView({block: "nearest"});
  }
}

function gapElement(size, reason) {
  return element("div", "fold", `${counted(size, "byte")} ${reason}`);
}

function findingElement({severity, text, source}) {
  return element("p", `finding ${severity}`,
    element("b", "", `${severity}: `), text, " ", element("cite", "", source));
}

function eventElements(row, details) {
  const pairs = details.flatMap(([key, value]) => [
    element("dt", "", key),
    element("dd", "", element("code", "", value),
            element("p", "faint", EVENT_KEYS.get(`${key}=${value}`) ?? EVENT_KEYS.get(key)))]);
  return [element("p", "faint", EVENT_KINDS.get(row.op)?.explanation), element("dl", "", ...pairs)];
}
