// Puts a trace's verbs events into words. One that is not listed here is shown as it was recorded.
"use strict";

// `flow` is the way of its arrow: down from the program to the device, or up.
const EVENT_KINDS = new Map(Object.entries({
  "start": {
    title: "Start", say: values => `${values.program}, on ${values.protocol} over ${values.transport}`,
    explanation: "The trace begins. Its Ethernet, IP, TCP and UDP headers are made up.",
  },
  "register": {
    title: "Register", say: values => `key ${values.key}: ${values.length} bytes at ${values.iova}`,
    explanation: "From now on, requests can name this memory by its key.",
  },
  "invalidate": {
    title: "Invalidate", say: values => `key ${values.key}, by ${values.by}`,
    explanation: "The key no longer gives access. Its region can be registered again.",
  },
  "deregister": {
    title: "Deregister", say: values => `key ${values.key}`,
    explanation: "The region is gone, and its key with it.",
  },
  "state": {
    title: "State", say: values => `QP ${values.qp}: ${values.from} → ${values.to}`,
    explanation: "A QP can receive from RTR on, and send in RTS. In ERR it flushes its requests.",
  },
  "connect": {
    title: "Connected", say: values => `QP ${values.qp}`,
    explanation: "The QP now belongs to this connection.",
  },
  "post-recv": {
    title: "Post receive", flow: "down",
    say: values => `request ${values.wr_id}: room for ${values.length} bytes`,
    explanation: "The program offers a buffer for a Send that is yet to come. Nothing goes on the wire.",
  },
  "post-send": {
    title: "Post", flow: "down",
    say: values =>
      `request ${values.wr_id}: ${operationOf(values)}${values.signaled === "0" ? ", unsignaled" : ""}`,
    explanation: "The program puts a work request on the send queue, which the device works through in order.",
  },
  "completion": {
    title: "Completion", flow: "up",
    say: values =>
      `request ${values.wr_id}: ${values.status === "success" ? operationOf(values) : values.status}`,
    explanation: "The request is over. Once the program has polled this, it may reuse the buffers.",
  },
  "async": {
    title: "Error event", flow: "up", say: values => values.event,
    explanation: "The device reports an error that belongs to the whole QP, which stops working.",
  },
  "fault": {
    title: "Injected fault", say: values => `${values.kind} strikes number ${values.number}`,
    explanation: "weft did this on purpose, because a fault setting asked for it.",
  },
}));

// A flag has an explanation for each of its values.
const EVENT_KEYS = new Map(Object.entries({
  qp: "The queue pair: one end of a connection.",
  wr_id: "The program's own number for the request, which comes back in its completion.",
  "signaled=1": "The request makes a completion even when it succeeds.",
  "signaled=0": "The request makes a completion only if it fails.",
  status: "How the request ended. A flushed one was still waiting when its QP failed.",
  key: "Names a region. On iWARP's wire it is the STag.",
  rkey: "The key of the peer's region.",
  iova: "An address within the region, which need not be a pointer.",
  access: "What requests may do to the region.",
  invalidate: "The key that stops working with this message.",
  fenced: "The request waits for the Reads before it.",
}));

function operationOf({op, length}) {
  return length === "0" ? op : `${op} of ${counted(Number(length), "byte")}`;
}

// The summary of an event is its `key=value` pairs.
const valuesOf = row => Object.fromEntries(row.summary.split(" ").map(pair => pair.split("=")));

function putIntoWords(row, values) {
  const kind = EVENT_KINDS.get(row.op);
  if (!kind) return;
  Object.assign(row, {recorded: row.summary, title: kind.title, summary: kind.say(values),
                      hasFailed: row.op === "async" || (values.status ?? "success") !== "success"});
}
