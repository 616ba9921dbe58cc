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
const NO_FINDINGS = Object.freeze([]);

// In joined files, a message is in the frame of each of its copies too.
const isInFrame = (row, frame) => row.frame === frame || row.copies?.some(([copy]) => copy === frame);

function addFinding(row, finding) {
  row.findings = [...row.findings, finding];
  row.severity = SEVERITIES.find(level => row.findings.some(each => each.severity === level));
}

class Capture {
  name = "";
  files = [];  // The names of joined files.
  opensAtSummary = false;
  totals = null;  // Stays null if the page was cut short.
  rows = [];
  connections = new Map();
  summaries = [];
  #messages = [];
  #steps = new Steps();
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
    this.#placeEvents();
  }

  get title() {
    if (this.files.length > 3) return `${this.files[0]} + ${counted(this.files.length - 1, "other file")}`;
    return this.files.join(" + ") || this.name;
  }

  #add([kind, ...values], place) {
    if (kind === "capture") {
      [this.name, this.opensAtSummary] = values;
    } else if (kind === "file") {
      this.files.push(...values);
    } else if (kind === "summary") {
      const [number, showsRetransmissions, ...sides] = values;
      this.summaries.push({number, showsRetransmissions, sides});
    } else if (kind === "totals") {
      const [messages, events, errors, warnings, ...contents] = values;
      this.totals = {messages, events, errors, warnings, contents};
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

  #addRow(kind, [frame, time, connection, end, op, title, summary, more], place) {
    const file = this.files.length ? parseInt(frame) : 0;
    const row = {index: this.rows.length, kind, file, frame, time, connection, end, op, title, summary, place,
                 crc: more.crc, bytes: more.bytes, copies: more.copies,
                 findings: NO_FINDINGS, chains: NO_CHAINS};
    this.rows.push(row);
    if (kind === "message") {
      this.#messages.push(row);
      this.#steps.addMessage(row, more.post, this.#messages[more.answers - 1]);
    } else if (kind === "event") {
      const values = valuesOf(row);
      row.qp = values.qp;
      putIntoWords(row, values);
      this.#steps.addEvent(row, values, more.post, more.cause);
    }
    for (const [severity, rule, text, source, about] of more.findings ?? []) {
      const finding = {severity, rule, text, source};
      addFinding(row, finding);
      if (about) this.#markCause(this.#messages[about - 1], row, finding);
    }
  }

  #markCause(cause, row, finding) {
    this.#steps.follow(cause, row);
    if (cause.findings.some(each => each.rule === finding.rule)) return;
    const lead = row.kind === "message" ? `the ${row.title} in frame ${row.frame} refuses this: ` : "";
    addFinding(cause, {...finding, text: lead + finding.text});
  }

  // A QP's events belong to the connection that it gets later. An event without a QP, such as a registration,
  // lies on its program's lifeline if that is the same end of all its connections.
  #placeEvents() {
    const events = this.rows.filter(row => row.kind === "event");
    const connects = new Map();
    const endsOfFile = new Map();
    for (const row of events.reverse()) {
      const qp = queueOf(row, row.qp);
      if (row.op === "connect" && row.connection) connects.set(qp, row);
      const connect = !row.connection && connects.get(qp);
      if (connect) [row.connection, row.end] = [connect.connection, connect.end];
      if (!row.connection) continue;
      entryOf(endsOfFile, row.file, () => new Set()).add(row.end);
      this.connections.get(row.connection).ends[row.end].file = this.files[row.file - 1];
    }
    for (const row of events) {
      const ends = endsOfFile.get(row.file);
      row.isAtEnd = row.connection !== 0 || ends?.size === 1;
      if (row.isAtEnd && !row.connection) [row.end] = ends;
    }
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
      fields: fields.map(([kind, offset, length, value, bit, bits]) =>
        ({...this.#fieldKinds[kind], offset, length, value, bit, bits})),
    };
  }
}
