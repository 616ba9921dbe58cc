"""weft's parsers on other people's iWARP captures: those of the Wireshark wiki, in CAPTURES_DIR."""

import os
from pathlib import Path

import pytest

from support.capture import dissect

CHELSIO = "iwarp-chelsio-smb-direct.pcap"


def find(name):
    found = sorted(Path(os.environ["CAPTURES_DIR"]).rglob(name))
    assert found, f"{name} is not under {os.environ['CAPTURES_DIR']}"
    return found[0]


def stream_in(name, display_filter):
    """Returns one side's bytes, and the sizes of the gaps in them."""
    stream, gaps, due = b"", [], None
    for packet in dissect(find(name), f"tcp.len > 0 && ({display_filter})", ["tcp.seq", "tcp.payload"]):
        sequence, payload = int(packet["tcp.seq"][0]), bytes.fromhex(packet["tcp.payload"][0])
        due = due or sequence
        if sequence > due:
            gaps.append(sequence - due)
        stream += payload[max(due - sequence, 0):]
        due = max(due, sequence + len(payload))
    return stream, gaps


def parse(host, stream, *options, status=0):
    (host.scratch / "stream").write_bytes(stream)
    (host.scratch / "stream").chmod(0o644)
    parser = host.spawn(host.build / "tests/captures/parse_iwarp", "stream", *options)
    return parser.wait(status).stdout.splitlines()


def test_the_chelsio_side_parses_with_right_crcs(host):
    from_chelsio = "eth.src[0:3] == 00:07:43"
    stream, gaps = stream_in(CHELSIO, from_chelsio)
    assert gaps == [20]  # The capture missed one FPDU, of the size of an empty Read Response.
    setup, *fpdus = parse(host, stream, "reply", "crc")
    assert setup == "revision 1, CRC true, markers false, rejected false, 8 bytes of private data"
    assert [line.split(",")[:2] for line in fpdus] == [
        ["Send on queue 0", f" MSN {msn}"] for msn in range(1, len(fpdus) + 1)]

    _, rtr, *sends = parse(host, stream_in(CHELSIO, f"!({from_chelsio})")[0], "request", "crc")
    assert rtr.startswith("Read Request on queue 1, MSN 1")
    assert len(fpdus) + 1 + len(sends) == 26

    damaged = stream[:-10] + bytes([stream[-10] ^ 1]) + stream[-9:]
    assert parse(host, damaged, "reply", "crc", status=1)[-1] == "refused: bad CRC"


@pytest.mark.parametrize("name, options, words", [
    ("snd_recv", [], "Send on"),
    ("snd_recv_crc", ["crc"], "Send on"),
    ("snd_recv_mrkr", ["markers"], "Send on"),
    ("snd_recv_inv", [], "Send with Invalidate"),
    ("snd_recv_se", [], "Send with Solicited Event"),
    ("write", [], "Write to"),
    ("read", [], "Read Response to"),
    ("C00_M00_reject", [], "rejected true"),
    ("C11_M11", [], "CRC true, markers true")])
def test_the_captures_of_2008_parse(host, name, options, words):
    lines = [
        line for side, port in (("request", "dstport"), ("reply", "srcport"))
        for line in parse(host, stream_in(f"iwarp-{name}.pcap", f"tcp.{port} == 4210")[0], side, *options)]
    assert any(words in line for line in lines), lines


def test_the_capture_with_invalid_markers_is_refused(host):
    stream, _ = stream_in("iwarp-read_write_long_run_mrkr.pcap", "tcp.dstport == 4210")
    assert parse(host, stream, "request", "markers", status=1)[-1] == "refused: bad marker"
