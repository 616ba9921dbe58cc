// The page's address names the chosen row: #frame=12, #frame=2:12 in joined files, or #frame=12.2 for the
// second row of that frame.
"use strict";

// Browsers refuse to change the address as often as a held key repeats.
const ADDRESS_PAUSE_MS = 120;

class Address {
  #timer = null;
  #waiting = null;

  constructor(capture) {
    this.capture = capture;
  }

  // Returns the row that the address names, or else a notice and the nearest row.
  read() {
    this.#waiting = null;
    if (!location.hash.startsWith("#frame=")) return {};
    const wanted = location.hash.slice("#frame=".length);
    const [, file, number, place = 1] = wanted.match(/^(?:(\d+):)?(\d+)(?:\.(\d+))?$/) ?? [];
    if (!number) return {notice: `The address names no frame: “${wanted}” is not a number such as 12.`};
    const prefix = file || this.capture.files.length ? `${Number(file ?? 1)}:` : "";
    const row = this.#rowsOf(prefix + Number(number))[place - 1];
    if (row) return {row};

    const distance = other => Math.abs(Number(other.frame.slice(prefix.length)) - number);
    const nearest = this.capture.rows
      .filter(other => other.kind !== "finding" && other.frame.startsWith(prefix))
      .reduce((best, other) => best && distance(best) <= distance(other) ? best : other, null);
    return {row: nearest, notice: `This page has no message or event in frame ${wanted}.` +
                                  (nearest ? ` The nearest is in frame ${nearest.frame}.` : "")};
  }

  write(row) {
    this.#waiting = row;
    if (this.#timer === null) this.#flush();
  }

  #flush() {
    const row = this.#waiting;
    this.#waiting = null;
    this.#timer = row && setTimeout(() => this.#flush(), ADDRESS_PAUSE_MS);
    if (!row) return;
    const place = this.#rowsOf(row.frame).indexOf(row) + 1;
    history.replaceState(null, "", `#frame=${row.frame}${place > 1 ? `.${place}` : ""}`);
  }

  // A frame's messages come before what is noted about it.
  #rowsOf(frame) {
    return this.capture.rows.filter(row => isInFrame(row, frame))
      .sort((one, other) => (one.kind === "finding") - (other.kind === "finding"));
  }
}
