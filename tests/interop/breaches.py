"""For each case of the probe, a device that breaks its rule, and words that the failure must contain.

In a predicate or a change, `f` is a frame and `c` the connection.
"""

import struct
from dataclasses import replace

from interop.proxy import Breach, Choke
from interop.wire import (
    ANY_RTR, ENHANCED, IRD_BITS, MARKERS, ORD_BITS, PEER_TO_PEER, READ_REQUEST, REJECTED, REQUEST_KEY,
    RTR_READ, Op, Segment)

PROBE_OFFSET = 0x0123_4567_89AB_0000
CLOSED, CARRIED_ON, WRONG_DATA = "closed the connection", "carried on", "is wrong"


def always(f, c):
    return True


def hook(when, action):
    return lambda f, c: action(f, c) if when(f, c) else [f]


def altering(when=always, **changes):
    def value(change, f, c):
        return change(f, c) if callable(change) else change
    return hook(when, lambda f, c: [replace(f, **{name: value(new, f, c) for name, new in changes.items()})])


def dropping(when):
    return hook(when, lambda f, c: [])


def choking(when):
    def choke(f, c):
        raise Choke
    return hook(when, choke)


def delaying(when):
    """Lets the next frame overtake."""
    def swap(f, c):
        if when(f, c):
            c.held.append(f)
            return []
        held, c.held = c.held, []
        return [f, *held]
    return swap


def gathering(when, count):
    def gather(f, c):
        c.held.append(f)
        return c.held if len(c.held) == count else []
    return hook(when, gather)


def delivering_a_write(f, c):
    """Drops what follows, or the response to the probe's Read would race the application's answer."""
    if c.held:
        return []
    if f.opcode != Op.WRITE:
        return [f]
    c.held.append(f)
    return [replace(f, control=0x41, rdmap=0x40 | Op.SEND, offset=0, msn=3, payload=b"a Write, delivered")]


def chokes_on(when):
    return Breach(hears=choking(when)), CLOSED


def overlooks(when):
    return Breach(hears=dropping(when)), CARRIED_ON


def mends(when, **changes):
    return Breach(hears=altering(when, **changes)), CARRIED_ON


def mishears(when, words, **changes):
    return Breach(hears=altering(when, **changes)), words


def garbles(when, words, **changes):
    return Breach(says=altering(when, **changes)), words


def says_word(words, clear=0, add=0):
    return Breach(says_setup=altering(word=lambda f, c: f.word & ~clear | add)), words


def is_a(opcode, size=None, more=always):
    return lambda f, c: f.opcode == opcode and size in (None, len(f.payload)) and more(f, c)


def patched(at, layout, value):
    """A change to one field of the payload."""
    def change(f, c):
        payload = bytearray(f.payload)
        old, = struct.unpack_from(layout, payload, at)
        struct.pack_into(layout, payload, at, value(old, c) if callable(value) else value)
        return bytes(payload)
    return change


def is_unknown(stag, c):
    return all(stag != region.stag for region in c.regions.values())


def write_to(region):
    return is_a(Op.WRITE, more=lambda f, c: f.stag == c.regions[region].stag)


def read_where(holds):
    """`holds` takes the length, the source STag, the source offset and the connection."""
    return is_a(Op.READ, 28, lambda f, c: holds(*READ_REQUEST.unpack(f.payload)[2:], c))


def serves_read(holds):
    return mends(read_where(holds), payload=patched(12, ">I", 0))


def unfinished(opcode):
    return is_a(opcode, more=lambda f, c: not f.last and len(f.payload) < 128)


def counting_segments(holds):
    """At a Read, after which the probe waits, compares the TCP segments so far with the frames."""
    return chokes_on(is_a(Op.READ, more=lambda f, c: holds(c.probe.tcp_segments() - c.probe.frames)))


def out_of_order(f, c):
    c.held.append(f)
    return len(c.held) > 1 and not c.held[-2].last and f.offset < c.held[-2].offset


def ends_late(f, c):
    return f.tagged and f.offset + len(f.payload) > c.regions["open"].end > f.offset


def bad_crc(f, c):
    return not f.crc_is_right


unknown_write = is_a(Op.WRITE, more=lambda f, c: is_unknown(f.stag, c))
empty_read = read_where(lambda length, stag, offset, c: length == 0)
asks_for_markers = altering(flags=lambda f, c: f.flags | MARKERS)
not_rejected = altering(flags=lambda f, c: f.flags & ~REJECTED)
any_key = Breach(hears_setup=altering(key=REQUEST_KEY)), "accepted the request"
terminate, atomic = is_a(Op.TERMINATE), is_a(Op.ATOMIC)
# The fields of an Atomic Request.
CODE, OFFSET, OPERAND, MASK, COMPARE_MASK = 0, 12, 20, 28, 44
ALL_BITS = 2**64 - 1


def swap(f, c):
    return atomic(f, c) and f.payload[3] == 2


SETUP = {
    "mpa.setup-format": (Breach(says_setup=altering(flags=lambda f, c: f.flags | 1)), "reserved bits"),
    "mpa.setup-in-pieces": (Breach(hears_setup=choking(lambda f, c: c.probe.tcp_segments() > 10)), CLOSED),
    "mpa.private-data": (Breach(hears_setup=altering(data=lambda f, c: f.data[:128])), "did not reach"),
    "mpa.rejects": (Breach(says_setup=not_rejected), "R bit"),
    "mpa.heeds-rejection": (Breach(hears_setup=not_rejected), "after it was rejected"),
    "mpa.responder-waits": (
        Breach(says_setup=lambda f, c: [f, Segment.of(Op.SEND, bytes(16), msn=1)]), "spoke first"),
    "mpa.setup-reserved-bits": (Breach(hears_setup=choking(lambda f, c: f.flags & 0xF)), CLOSED),
    "mpa.bad-key": any_key,
    "mpa.wrong-role": any_key,
    "mpa.bad-revision": (Breach(hears_setup=altering(revision=2)), "accepted the request"),
    "mpa.private-data-too-long": (
        Breach(hears_setup=altering(data=lambda f, c: f.data[:100])), "accepted the request"),
    "mpa.revision-1": (Breach(says_setup=altering(revision=2)), "has revision 2"),
    "mpa.enhanced-reply": (
        Breach(says_setup=altering(flags=lambda f, c: f.flags & ~ENHANCED)), "not enhanced"),
    "mpa.unenhanced-reply": (
        Breach(says_setup=altering(flags=lambda f, c: f.flags | ENHANCED)), "is enhanced"),
    "mpa.ord-within-ird": says_word("ORD is 3", clear=ORD_BITS, add=3),
    "mpa.ord-not-negotiated": says_word("IRD is 0x4", clear=IRD_BITS, add=4 << 16),
    "mpa.ird-not-negotiated": says_word("ORD is 0x4", clear=ORD_BITS, add=4),
    "mpa.client-server": says_word("B, C or D without A", add=RTR_READ),
    "mpa.peer-to-peer": says_word("lacks flag A", clear=PEER_TO_PEER),
    "mpa.rtr-named": says_word("names no RTR", clear=ANY_RTR),
    "mpa.rtr-read": chokes_on(empty_read),
    "mpa.rtr-write": chokes_on(is_a(Op.WRITE, 0)),
    "mpa.rtr-send": chokes_on(is_a(Op.SEND, 0)),
    "mpa.stray-rtr-flags": (
        Breach(hears_setup=altering(lambda f, c: f.word & ANY_RTR, word=lambda f, c: f.word | PEER_TO_PEER)),
        "has flag A"),
    "mpa.request-flags": says_word("but no RTR type", clear=ANY_RTR),
    "mpa.rtr-first": (
        Breach(says=hook(empty_read, lambda f, c: [Segment.of(Op.SEND, bytes(16), msn=1)])),
        "instead of a Read"),
    "mpa.no-matching-rtr": (
        Breach(hears_setup=altering(word=lambda f, c: f.word | RTR_READ)), "instead of a Terminate"),
    "mpa.insufficient-ird": (
        Breach(hears_setup=altering(word=lambda f, c: f.word & ~ORD_BITS | 1)), "instead of a Terminate"),
}

FRAMING = {
    "mpa.crc-generated": garbles(is_a(Op.RESPONSE, 3), "bad CRC", crc_is_right=False),
    "mpa.crc-off": (
        Breach(hears=choking(is_a(Op.WRITE, more=bad_crc)), settings={"mpa.crc": False}), CLOSED),
    "mpa.pad-sent": garbles(always, "is not zero", pad=0xFF),
    "mpa.pad-received": mishears(
        is_a(Op.WRITE), WRONG_DATA, payload=lambda f, c: f.payload + bytes(f.pad_size)),
    "mpa.fpdu-in-pieces": counting_segments(lambda surplus: surplus > 5),
    "mpa.fpdus-packed": counting_segments(lambda surplus: surplus < -5),
    "mpa.fpdus-unaligned": counting_segments(lambda surplus: abs(surplus) > 5),
    "mpa.fpdu-within-mss": (Breach(heeds_mss=False), "our MSS is 1000"),
    "mpa.markers-sent": (Breach(hears_setup=altering(flags=lambda f, c: f.flags & ~MARKERS)), "with a bad"),
    "mpa.markers-received": (
        Breach(says_setup=asks_for_markers, hears=altering(
            is_a(Op.WRITE), payload=lambda f, c: (bytes(4 * f.markers) + f.payload)[:len(f.payload)])),
        WRONG_DATA),
    "mpa.pad-ignored": chokes_on(lambda f, c: f.pad != 0),
    # The proxy takes markers out without a look at them.
    "mpa.bad-marker": (Breach(says_setup=asks_for_markers), CARRIED_ON),
    "mpa.bad-crc": mends(bad_crc, crc_is_right=True),
    "mpa.bad-crc-terminate": chokes_on(bad_crc),
    "mpa.bad-crc-not-placed": (
        Breach(hears=hook(bad_crc, lambda f, c: [replace(f, crc_is_right=True), f])), "was placed"),
}

DDP = {
    "ddp.tagged-header": garbles(lambda f, c: f.tagged, "control byte", control=lambda f, c: f.control | 4),
    "ddp.untagged-header": garbles(is_a(Op.SEND), "began a message", offset=1),
    "ddp.msn-sequence": garbles(is_a(Op.SEND), "MSN 1 was due", msn=lambda f, c: f.msn - 1),
    "ddp.response-segments": garbles(is_a(Op.RESPONSE), "was due", offset=PROBE_OFFSET),
    "ddp.write-segments": garbles(is_a(Op.WRITE, more=lambda f, c: f.last), "one segment is", stag=7),
    "ddp.segments-in-order": (
        Breach(says=delaying(is_a(Op.RESPONSE, more=lambda f, c: f.offset == PROBE_OFFSET))), "out of order"),
    "ddp.send-in-segments": chokes_on(unfinished(Op.SEND)),
    "ddp.write-in-segments": mishears(unfinished(Op.WRITE), WRONG_DATA, offset=lambda f, c: f.offset & ~3),
    "ddp.response-in-segments": chokes_on(unfinished(Op.RESPONSE)),
    "ddp.request-in-segments": chokes_on(unfinished(Op.READ)),
    "ddp.whole-buffer": chokes_on(lambda f, c: f.offset + len(f.payload) == c.regions["open"].end),
    "ddp.empty-write": chokes_on(is_a(Op.WRITE, 0)),
    "ddp.empty-write-unchecked": chokes_on(unknown_write),
    "ddp.empty-write-stag-0": chokes_on(lambda f, c: f.tagged and f.stag == 0),
    "ddp.write-out-of-order": chokes_on(is_a(Op.WRITE, more=out_of_order)),
    "ddp.reserved-bits": chokes_on(lambda f, c: f.control & 0x3C),
    "ddp.write-bad-stag": overlooks(unknown_write),
    "ddp.write-below-base": overlooks(lambda f, c: f.tagged and f.offset < c.regions["open"].base),
    "ddp.write-past-end": overlooks(ends_late),
    "ddp.write-far-away": mends(
        is_a(Op.WRITE),
        offset=lambda f, c: c.regions["open"].base + (f.offset - c.regions["open"].base) % 2**32),
    "ddp.write-wraps": overlooks(lambda f, c: f.offset + len(f.payload) > 2**64),
    "ddp.write-no-rights": overlooks(write_to("read_only")),
    "ddp.write-other-pd": overlooks(write_to("other_pd")),
    "ddp.write-revoked": overlooks(write_to("revoked")),
    "ddp.refused-write-not-placed": (
        Breach(hears=hook(ends_late, lambda f, c: [replace(f, payload=f.payload[:8]), f])), "was placed"),
    "ddp.tagged-version": mends(lambda f, c: f.tagged, control=lambda f, c: f.control & ~3 | 1),
    "ddp.untagged-version": mends(lambda f, c: not f.tagged, control=lambda f, c: f.control & ~3 | 1),
    "ddp.bad-queue": mends(lambda f, c: f.queue > 3, queue=0),
    "ddp.msn-ahead": mends(lambda f, c: f.msn > 100_000, msn=lambda f, c: f.msn - 100_000),
    "ddp.msn-behind": overlooks(is_a(Op.SEND, more=lambda f, c: f.msn == 2 and c.probe.frames > 4)),
    "ddp.bad-offset": mends(is_a(Op.SEND), offset=0),
    "ddp.request-msn": mends(is_a(Op.READ), msn=lambda f, c: f.msn % 100_000),
    "ddp.send-too-long": mends(is_a(Op.SEND), payload=lambda f, c: f.payload[:20_000 - f.offset]),
    "ddp.no-buffer": overlooks(is_a(Op.SEND)),
    "ddp.response-bad-stag": mends(is_a(Op.RESPONSE), stag=lambda f, c: c.regions["open"].stag),
    "ddp.response-past-end": overlooks(ends_late),
    "ddp.short-header": overlooks(lambda f, c: f.stub),
    "ddp.drops-after-error": overlooks(unknown_write),
}

RDMAP = {
    "rdmap.send": mishears(
        is_a(Op.SEND), "not what our Send named", payload=patched(12, ">I", lambda old, c: old & ~1)),
    "rdmap.send-solicited": chokes_on(is_a(Op.SEND_SOLICITED)),
    "rdmap.empty-send": chokes_on(is_a(Op.SEND, 0)),
    "rdmap.send-sizes": mishears(
        is_a(Op.SEND), "was delivered as", payload=lambda f, c: f.payload + bytes(f.pad_size)),
    "rdmap.sends-in-order": (Breach(says=delaying(is_a(Op.SEND, 20))), "was delivered as"),
    "rdmap.write-not-delivered": (Breach(hears=delivering_a_write), "the peer sent"),
    "rdmap.read-sizes": mishears(
        is_a(Op.READ), WRONG_DATA, payload=patched(20, ">Q", lambda old, c: old & ~3)),
    "rdmap.read-sink-copied": garbles(is_a(Op.RESPONSE), "and got a", offset=lambda f, c: f.offset % 2**32),
    "rdmap.empty-read": chokes_on(empty_read),
    "rdmap.empty-read-unchecked": chokes_on(read_where(lambda length, stag, offset, c: is_unknown(stag, c))),
    "rdmap.empty-read-stag-0": chokes_on(read_where(lambda length, stag, offset, c: stag == 0)),
    "rdmap.reads-in-order": (
        Breach(says=delaying(lambda f, c: f.offset == PROBE_OFFSET + 2**16)), "response 2 of 4"),
    "rdmap.read-after-write": (Breach(hears=dropping(is_a(Op.WRITE))), "did not see"),
    "rdmap.ord-respected": (
        Breach(hears_setup=altering(word=8 << 16 | 8), says=gathering(is_a(Op.READ), 4)),
        "3 Reads under way"),
    "rdmap.control-field": garbles(always, "control byte", rdmap=lambda f, c: f.rdmap | 0x10),
    "rdmap.invalidate-field-zero": garbles(is_a(Op.SEND), "Invalidate STag", stag=7),
    "rdmap.invalidate-field-ignored": chokes_on(is_a(Op.SEND, more=lambda f, c: f.stag != 0)),
    "rdmap.reserved-bits": chokes_on(lambda f, c: f.rdmap & 0x30),
    "rdmap.bad-version": mends(always, rdmap=lambda f, c: 0x40 | f.opcode),
    "rdmap.bad-opcode": mends(is_a(15), rdmap=0x40 | Op.SEND),
    "rdmap.send-on-wrong-queue": mends(is_a(Op.SEND, more=lambda f, c: f.queue == 1), queue=0, msn=3),
    "rdmap.tagged-send": mends(is_a(Op.SEND, more=lambda f, c: f.tagged), rdmap=0x40 | Op.WRITE),
    "rdmap.unasked-response": mends(is_a(Op.RESPONSE, 16), rdmap=0x40 | Op.WRITE),
    "rdmap.read-bad-stag": serves_read(lambda length, stag, offset, c: is_unknown(stag, c)),
    "rdmap.read-below-base": serves_read(lambda length, stag, offset, c: offset < c.regions["open"].base),
    "rdmap.read-past-end": serves_read(
        lambda length, stag, offset, c: offset + length > c.regions["open"].end),
    "rdmap.read-wraps": serves_read(lambda length, stag, offset, c: offset + length > 2**64),
    "rdmap.read-no-rights": serves_read(lambda length, stag, offset, c: stag == c.regions["write_only"].stag),
    "rdmap.read-other-pd": serves_read(lambda length, stag, offset, c: stag == c.regions["other_pd"].stag),
    "rdmap.invalidate": mends(is_a(Op.SEND_INVALIDATE), rdmap=0x40 | Op.SEND),
    "rdmap.invalidate-solicited": mends(is_a(Op.SEND_SOLICITED_INVALIDATE), rdmap=0x40 | Op.SEND_SOLICITED),
    "rdmap.invalidate-bad-stag": mends(is_a(Op.SEND_INVALIDATE), rdmap=0x40 | Op.SEND),
    "rdmap.invalidate-other-pd": mends(is_a(Op.SEND_INVALIDATE), rdmap=0x40 | Op.SEND),
    "rdmap.terminate-format": garbles(terminate, "MSN 0", msn=0),
    "rdmap.terminate-quotes-header": garbles(
        terminate, "quotes no DDP header", payload=lambda f, c: f.payload[:2] + bytes(2)),
    "rdmap.terminate-quotes-read": garbles(terminate, "quotes no Read", payload=patched(2, ">H", 0xC000)),
    "rdmap.terminate-names-first": (Breach(hears=delaying(unknown_write)), "names the second"),
    "rdmap.terminate-is-last": (Breach(says=hook(terminate, lambda f, c: [f, f])), "after its Terminate"),
    "rdmap.terminate-received": (Breach(hears=dropping(terminate)), "went on to send"),
}

EXTENSIONS = {
    "atomic.fetch-add": mishears(atomic, "the word went", payload=patched(MASK, ">Q", 1 << 31)),
    "atomic.masked-add": mishears(atomic, "the word went", payload=patched(MASK, ">Q", 0)),
    "atomic.compare-swap": mishears(swap, "the word went", payload=patched(OPERAND, ">I", 0)),
    "atomic.compare-mismatch": mishears(swap, "the word went", payload=patched(COMPARE_MASK, ">Q", 0)),
    "atomic.masked-swap": mishears(swap, "the word went", payload=patched(MASK, ">Q", ALL_BITS)),
    "atomic.unaligned": mends(atomic, payload=patched(OFFSET, ">Q", lambda old, c: old & ~7)),
    "atomic.no-rights": garbles(terminate, "expected", payload=patched(0, ">H", 0)),
    "atomic.bad-code": mends(atomic, payload=patched(CODE, ">I", 0)),
    "immediate.delivered": mishears(is_a(Op.IMMEDIATE), "did not get", payload=lambda f, c: f.payload[::-1]),
    "immediate.solicited": mishears(is_a(Op.IMMEDIATE_SOLICITED), "did not get", payload=bytes(8)),
    "immediate.wrong-size": mends(is_a(Op.IMMEDIATE), payload=lambda f, c: f.payload.ljust(8, b"\0")),
}

BREACHES = SETUP | FRAMING | DDP | RDMAP | EXTENSIONS
