"""`weft decode` on other people's captures, in CAPTURES_DIR: the Wireshark wiki's, and two Huawei cards'."""

import os
from collections import Counter
from pathlib import Path

import pytest

from decode.craft import decode, findings, rules, run
from decode.oracle import assert_agreement, messages_of_tshark
from support.capture import dissect

ALL = {path.stem: path for path in sorted(Path(os.environ["CAPTURES_DIR"]).rglob("*.pcap"))}
CHELSIO, BAD_MARKERS = "iwarp-chelsio-smb-direct", "iwarp-read_write_long_run_mrkr"


def lines_of(host, name, *options):
    assert name in ALL, f"{name}.pcap is not under {os.environ['CAPTURES_DIR']}"
    return decode(host, ALL[name].read_bytes(), *options)


@pytest.mark.parametrize("name", sorted(ALL.keys() - {"infiniband", BAD_MARKERS}))
def test_tshark_reads_the_same_messages(host, name):
    assert_agreement(lines_of(host, name), messages_of_tshark(ALL[name]))


def test_where_tshark_differs_on_the_invalid_markers_the_bytes_decide(host):
    """The sender put one FPDU in each segment, so a segment's first bytes give its length and opcode."""
    truth = {}
    fields = ["frame.number", "tcp.srcport", "tcp.payload"]
    for segment in dissect(ALL[BAD_MARKERS], "tcp.len > 0 && tcp.seq > 1", fields):
        frame, port, payload = (segment[field][0] for field in fields)
        data = bytes.fromhex(payload).removeprefix(bytes(4))
        truth[int(frame)] = (port, int.from_bytes(data[:2], "big"), data[3] & 0xF)

    def essence(message):
        return message["src"].partition(":")[2], message["ulpdu_length"], message.get("opcode")

    ours = [line for line in lines_of(host, BAD_MARKERS)[2:] if line["op"] != "invalid"]
    # One Read Request has its header where a marker is due.
    assert Counter([*map(essence, ours), ("4210", 46, 1)]) == Counter(truth.values())

    theirs = messages_of_tshark(ALL[BAD_MARKERS])[2:]
    right = [their for their in theirs if essence(their) == truth[their["frame"]]]
    assert_agreement([line for line in ours if line["frame"] in {their["frame"] for their in right}], right)
    assert (len(truth), len(right)) == (63, 35)
    wrong = {their["frame"]: their["ulpdu_length"] for their in theirs if their not in right}
    assert wrong == {71: 256, 81: 0} and truth[71] == truth[81] == ("4210", 46, 1)


def test_only_each_directions_first_marker_is_right(host):
    lines = lines_of(host, BAD_MARKERS)
    assert all("bad-marker" not in rules([line]) for line in lines if line["op"] == "send")
    assert all("bad-marker" in rules([line]) for line in lines if line["op"] in ("write", "read-response"))
    assert "skipped" in rules(lines, "note")


def test_the_chelsio_capture_has_right_crcs_a_repeated_byte_and_a_gap(host):
    lines = lines_of(host, CHELSIO, "-v")
    assert [line["crc"] for line in lines if "ulpdu_length" in line] == ["ok"] * 26
    assert not findings(lines)
    notes = [(line["frame"], note["text"]) for line in lines for note in line["findings"]]
    assert notes == [
        (8, "on connection 1, the server sent 1 byte again; later repeats are not noted"),
        (11, "the capture lacks 20 bytes that the server sent before this")]


@pytest.mark.parametrize("name", [
    "snd_recv", "snd_recv_crc", "snd_recv_mrkr", "snd_recv_inv", "snd_recv_se", "write", "read",
    "read_write_long_run_mrkr"])
def test_in_the_captures_of_2008_the_responder_sends_first(host, name):
    first = lines_of(host, f"iwarp-{name}")[2]
    assert first["side"] == "server"
    assert [(found["rule"], found["at_fault"], found["source"]) for found in first["findings"]] == [
        ("responder-first", "src", "RFC 5044 §7.1.2, rule 4")]


def test_the_edited_reject_has_a_wrong_tcp_checksum(host):
    _, reply, note = lines_of(host, "iwarp-C00_M00_reject", "-v")
    assert reply["rejected"] == 1
    assert (note["frame"], rules([note], "note")) == (6, ["tcp-checksum"])


@pytest.mark.parametrize("name", ["iwarp-C00_M00", "iwarp-C11_M11", "rocev2-huawei-send"])
def test_a_sound_capture_has_no_findings(host, name):
    expected = ["no-setup"] if name.startswith("rocev2") else []
    assert rules(lines_of(host, name, "-v"), "error", "warning", "note") == expected


def test_every_icrc_of_the_cards_is_right(host):
    assert [line["crc"] for line in lines_of(host, "rocev2-huawei-send")] == ["ok"] * 105


def test_native_infiniband_is_refused(host):
    assert "its link type is" in run(host, ALL["infiniband"].read_bytes(), status=2).stderr
