// Reads the blocks that html_output.cpp appends to the page.
"use strict";

function fromBase64(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let i = 0; i < letters.length; ++i) bytes[i] = letters.charCodeAt(i);
  return bytes;
}

function unpack(block) {
  const packed = new Response(fromBase64(block.textContent)).body;
  return new Response(packed.pipeThrough(new DecompressionStream("deflate"))).json();
}

const SEVERITIES = ["error", "warning", "note"];

class Capture {
  name = "";
  totals = null;  // Stays null if the page was cut short.
  rows = [];
  connections = new Map();
  requests = new Map();  // The rows of each work request, from post to completion.
  #requestOfFrame = new Map();
  #fieldKinds = [];
  #unpacked = {block: null, entries: null};

  async load() {
    for (const block of document.querySelectorAll("script.rows")) {
      const details = block.nextElementSibling;
      // A block that was cut short cannot be unpacked, and only the last can be.
      const records = details && await unpack(block).catch(() => null);
      if (!records) break;
      const place = {details, first: this.rows.length};
      for (const record of records) this.#add(record, place);
    }
  }

  #add([kind, ...values], place) {
    if (kind === "capture") {
      [this.name] = values;
    } else if (kind === "totals") {
      const [messages, events, errors, warnings] = values;
      this.totals = {messages, events, errors, warnings};
    } else if (kind === "connection") {
      const [number, protocol, ...ends] = values;
      this.connections.set(number, {number, protocol, ends: ends.map(([name, address]) => ({name, address}))});
    } else if (kind === "field") {
      const [layer, name, explanation, source] = values;
      this.#fieldKinds.push({layer, name, explanation, source});
    } else {
      this.#addRow(kind, values, place);
    }
  }

  #addRow(kind, [frame, time, connection, end, op, title, summary, request, cause, crc, ...found], place) {
    const findings = found.map(([severity, rule, text, source]) => ({severity, rule, text, source}));
    const severity = SEVERITIES.find(level => findings.some(finding => finding.severity === level));
    const row = {index: this.rows.length, kind, frame, time, connection, end, op, title, summary, request, crc,
                 findings, severity, place};
    if (kind === "event") putIntoWords(row);
    this.rows.push(row);
    if (kind === "message" && request !== 0) this.#requestOfFrame.set(frame, request);
    // A receive's completion is the last step of the Send that filled it.
    if (op === "completion" && request === 0) row.request = this.#requestOfFrame.get(cause) ?? 0;
    if (row.request === 0) return;
    if (!this.requests.has(row.request)) this.requests.set(row.request, []);
    this.requests.get(row.request).push(row);
  }

  // For a message, its bytes and fields. For an event, pairs of key and value.
  async detailsOf(row) {
    const block = row.place.details;
    if (this.#unpacked.block !== block) this.#unpacked = {block, entries: unpack(block)};
    const entry = (await this.#unpacked.entries)[row.index - row.place.first];
    if (row.kind !== "message") return entry;
    const [size, captured, head, tail, fields] = entry;
    return {
      size, captured, head: fromBase64(head), tail: fromBase64(tail),
      fields: fields.map(([kind, offset, length, value]) =>
        ({...this.#fieldKinds[kind], offset, length, value})),
    };
  }
}
