// Finds the steps of each work request: the rows from its post, over the wire, to its completions.
"use strict";

// A row's `chains` are the requests that it is a step of. Most rows share this empty list.
const NO_CHAINS = Object.freeze([]);
const FILLS_A_RECEIVE = new Set(["send", "write", "immediate"]);

class Chain {
  rows = [];

  constructor(title, first) {
    this.title = title;
    this.add(first);
  }

  add(row) {
    let at = this.rows.length;
    while (at > 0 && this.rows[at - 1].index > row.index) --at;
    if (this.rows[at - 1] === row) return;
    this.rows.splice(at, 0, row);
    if (row.chains === NO_CHAINS) row.chains = [];
    row.chains.push(this);
  }
}

const isSendRequest = chain => chain.title === "Request";

class Steps {
  #ofPost = new Map();
  #receives = new Map();  // The chains of the receives that wait, by queue and then by wr_id.
  #lastMessageOf = new Map();

  addMessage(row, post, request) {
    this.#lastMessageOf.set(row.frame, row);
    this.#ofPost.get(post)?.add(row);
    if (request) this.follow(request, row);
  }

  // Makes `row` a step of the request that an earlier message belongs to.
  follow(message, row) {
    (message.chains.find(isSendRequest) ?? new Chain("Request", message)).add(row);
  }

  addEvent(row, values, post, cause) {
    const packet = this.#lastMessageOf.get(cause);
    // A flush is caused by the packet that failed the QP, which has nothing else to do with the request.
    const reason = values.status === "wr_flush_err" ? null : packet;
    if (row.op === "post-send") {
      this.#ofPost.set(post, new Chain("Request", row));
    } else if (row.op === "post-recv") {
      const queue = entryOf(this.#receives, queueOf(row, values.qp), () => new Map());
      entryOf(queue, values.wr_id, () => []).push(new Chain("Receive", row));
    } else if (row.op === "state" && values.to === "RESET") {
      this.#receives.delete(queueOf(row, values.qp));
    } else if (row.op === "completion" && values.op === "recv") {
      this.#completeReceive(row, values, FILLS_A_RECEIVE.has(reason?.op) ? reason : null);
    } else if (row.op === "completion") {
      const chain = this.#ofPost.get(post);
      if (reason?.op === "ack" || reason?.op === "nak") chain?.add(reason);
      chain?.add(row);
    }
  }

  #completeReceive(row, {qp, wr_id}, message) {
    message?.chains.find(isSendRequest)?.add(row);
    const waitingIn = queue => this.#receives.get(queue)?.get(wr_id)?.shift();
    const chain = waitingIn(queueOf(row, qp)) ?? waitingIn(queueOf(row));
    if (message) chain?.add(message);
    chain?.add(row);
  }
}

// A completion does not name its SRQ, so a process's SRQs count as one queue.
const queueOf = (row, qp = "srq") => `${row.file}/${qp}`;
