"""`weft probe` against Linux siw. tshark confirms each failure from its capture."""

import re

import pytest

from interop.probing import other_than, report_of, start_probe, suggested_command
from support.capture import dissect, tshark
from support.stage import SOURCE

TERMINATE = "iwarp_rdma.opcode == 7"
REPLY = "iwarp_mpa.rep"


def names(layer, kind, code):
    """A Terminate's first two bytes, which follow the ULPDU's length and an untagged header."""
    return f"{TERMINATE} && tcp.payload[20:2] == {layer}{kind}:{code:02x}"


def swapped(layer, kind, code):
    return names(kind, layer, code)


# For each case that siw fails, a display filter that finds siw's packet in the capture.
EVIDENCE = {
    "mpa.responder-waits": "iwarp_rdma.opcode == 3 && tcp.ack < 50",
    "mpa.ord-not-negotiated": f"{REPLY} && iwarp_mpa.privatedata[0:2] == 00:80",
    "mpa.ird-not-negotiated": f"{REPLY} && iwarp_mpa.privatedata[2:2] == 00:80",
    "mpa.fpdu-in-pieces": swapped(2, 0, 2),
    "mpa.fpdus-unaligned": swapped(2, 0, 2),
    "mpa.bad-crc-terminate": swapped(2, 0, 2),
    "mpa.insufficient-ird": swapped(2, 0, 6),
    "mpa.no-matching-rtr": swapped(2, 0, 7),
    "ddp.request-in-segments": swapped(2, 0, 3),
    "ddp.write-out-of-order": names(1, 1, 1),
    "ddp.write-wraps": swapped(1, 0, 0),
    "ddp.untagged-version": swapped(1, 2, 6),
    "ddp.bad-queue": swapped(1, 2, 1),
    "ddp.msn-ahead": swapped(1, 2, 3),
    "ddp.msn-behind": swapped(1, 2, 3),
    "ddp.bad-offset": swapped(1, 2, 4),
    "ddp.request-msn": swapped(1, 2, 3),
    "ddp.send-too-long": swapped(1, 2, 2),
    "ddp.no-buffer": swapped(1, 2, 2),
    "rdmap.bad-version": swapped(0, 2, 5),
    "rdmap.bad-opcode": swapped(0, 2, 6),
    "rdmap.send-on-wrong-queue": swapped(1, 2, 1),
    "rdmap.read-bad-stag": swapped(0, 1, 0),
    "rdmap.read-below-base": swapped(0, 1, 1),
    "rdmap.read-past-end": swapped(0, 1, 1),
    "rdmap.read-no-rights": swapped(0, 1, 2),
    "rdmap.read-other-pd": swapped(0, 1, 3),
    "rdmap.terminate-format": f"{TERMINATE} && tcp.payload[22:2] == 03:00",
    "rdmap.terminate-quotes-header": f"{TERMINATE} && tcp.payload[22:2] == 03:00",
    "rdmap.terminate-quotes-read": f"{TERMINATE} && tcp.payload[22:2] == 07:00",
    # It answers the Read that follows the fault, or else it sends a Terminate as the program disconnects.
    "rdmap.invalidate-bad-stag": f"iwarp_rdma.opcode == 2 || ({swapped(0, 2, 9)})",
    "rdmap.invalidate-other-pd": f"iwarp_rdma.opcode == 2 || ({swapped(0, 1, 9)})",
}
EMPTY_READS = ["rdmap.empty-read", "rdmap.empty-read-unchecked", "rdmap.empty-read-stag-0"]
FROM_SIW = "ip.src == 192.0.2.11"


def finds(path, display_filter):
    return bool(tshark(path, "--disable-protocol", "rpcordma", "-Y", display_filter))


def payloads(path, display_filter):
    packets = dissect(path, display_filter, ["tcp.payload"], "--disable-protocol", "rpcordma")
    return [bytes.fromhex(packet["tcp.payload"][0]) for packet in packets]


def read_back_what_had_a_bad_crc(path):
    *_, bad_write = payloads(path, f"!({FROM_SIW}) && iwarp_rdma.opcode == 0")
    *_, response = payloads(path, f"{FROM_SIW} && iwarp_rdma.opcode == 2")
    return bad_write[16:-4] == response[16:-4] and tshark(path, "-O", "iwarp_mpa").count("Bad CRC32") == 1


def closed(path):
    return finds(path, f"{FROM_SIW} && (tcp.flags.fin == 1 || tcp.flags.reset == 1)")


def refused_markers(path):
    asked = finds(path, f"!({FROM_SIW}) && iwarp_mpa.marker_flag == 1")
    return asked and closed(path) and not finds(path, "iwarp_mpa.fpdu")


def silent_until_the_probe_closed(path):
    """The probe's FIN can wake siw, which then answers after all."""
    closing = f"!({FROM_SIW}) && tcp.flags.fin == 1"
    answer = f"{FROM_SIW} && tcp.len > 0 && tcp.ack > 1"
    first = {}
    for packet in dissect(path, f"({closing}) || ({answer})", ["tcp.stream", "tcp.len"]):
        first.setdefault(packet["tcp.stream"][0], packet["tcp.len"])
    return all(length == ["0"] for length in first.values())


CONFIRMED_OTHERWISE = {
    "mpa.bad-crc-not-placed": read_back_what_had_a_bad_crc,
    "mpa.markers-sent": refused_markers,
    "rdmap.read-wraps": lambda path: closed(path) and not finds(path, TERMINATE),
    **dict.fromkeys(EMPTY_READS, lambda path: finds(path, f"{FROM_SIW} && ({swapped(0, 1, 2)})")),
    "mpa.setup-in-pieces": silent_until_the_probe_closed,
}
# The outcome of these depends on timing.
SOMETIMES = {"mpa.setup-in-pieces", *EMPTY_READS}
# Linux 6.12 dereferences a null pointer when siw, as initiator, gets this reply.
CRASHES_AN_INITIATOR = "mpa.private-data-too-long"


def run_probe(siw, *arguments):
    return start_probe(
        siw.host, *arguments, "--faults", "--report", "report", "--settle", "50ms", "--wait", "90s")


def judge(siw, probe):
    """Returns the names of the failures."""
    report = report_of(probe, status=1, timeout=1500)
    print(report["peer"], report["totals"])
    assert other_than(report, "pass", "fail", "unsupported") == {}
    assert report["totals"]["pass"] + report["totals"]["fail"] >= 50
    failures = other_than(report, "pass", "unsupported")
    for name, detail in failures.items():
        path = siw.host.scratch / "report" / f"{name}.pcap"
        if name in CONFIRMED_OTHERWISE:
            assert CONFIRMED_OTHERWISE[name](path), name
        else:
            assert name in EVIDENCE and finds(path, f"{FROM_SIW} && ({EVIDENCE[name]})"), (name, detail)
    return set(failures) - SOMETIMES


@pytest.mark.timeout(1800)
def test_siw_behind_the_target(siw, port):
    siw.guest.serve(siw.host.build / "tools/cli/probe/target", port, port=port)
    failures = judge(siw, run_probe(siw, f"{siw.guest.address}:{port}"))
    as_initiator_only = {"mpa.insufficient-ird", "mpa.no-matching-rtr"}
    assert failures == {*EVIDENCE, *CONFIRMED_OTHERWISE} - SOMETIMES - as_initiator_only


@pytest.mark.timeout(1800)
def test_siw_behind_rpings_server(siw, port):
    probe = run_probe(siw, f"{siw.guest.address}:{port}")
    siw.guest.spawn("sh", "-c", suggested_command(probe))
    assert "mpa.markers-sent" in judge(siw, probe)


@pytest.mark.timeout(1800)
def test_siw_behind_rpings_client(siw, port):
    siw.set_siw_options(peer_to_peer=1)
    probe = run_probe(siw, "--listen", f"{siw.host.address}:{port}", "--skip", CRASHES_AN_INITIATOR)
    siw.guest.spawn("sh", "-c", suggested_command(probe))
    assert "mpa.insufficient-ird" in judge(siw, probe)


def test_the_manual_lists_these_failures():
    section = (SOURCE / "docs/probe.md").read_text().partition("## Linux siw")[2]
    table = "".join(re.findall(r"^\| `.*", section, re.MULTILINE))
    listed = set(re.findall(r"`((?:mpa|ddp|rdmap)\.[\w-]+)`", table))
    assert listed == {*EVIDENCE, *CONFIRMED_OTHERWISE}
