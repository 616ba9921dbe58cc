"""`weft decode` on what Linux's siw and rxe sent, against tshark."""

import pytest

from decode.craft import RECORDED, decode, findings, recorded, run
from decode.oracle import assert_agreement, messages_of_tshark

FAULTS = {
    "siw-bad-rkey": [("terminated", "dst"), ("mirrored-terminate", "src")],
    "rxe-bad-rkey": [("nak", "dst")],
}


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.stem)
def test_tshark_reads_the_same_messages(host, path):
    lines = decode(host, path.read_bytes(), "-v")
    assert_agreement(lines, messages_of_tshark(path))
    found = findings(lines, "error", "warning", "note")
    assert [(each["rule"], each["at_fault"]) for each in found] == FAULTS.get(path.stem, [])
    assert {line["connection"] for line in lines} == {1}
    assert all((line["side"] == "server") == ("11" in line["src"].rpartition(":")[0]) for line in lines)
    if path.stem.startswith("rxe"):
        assert {line["crc"] for line in lines} == {"ok"}


@pytest.mark.parametrize("name", ["siw-rping-p2p", "siw-read", "siw-bad-rkey"])
def test_the_fields_cover_every_byte(host, name):
    for line in decode(host, recorded(name), "-v"):
        covered = {field["offset"] + at for field in line["fields"] for at in range(field["length"])}
        assert covered == set(range(line["size"]))


def test_the_text_has_a_line_for_each_message(host):
    assert run(host, recorded("rxe-bad-rkey")).stdout.splitlines()[4:] == [
        "     4   0.070814  #1 client -> server  Write Only: 64 bytes to rkey 0x9b1 at 0x55d85fe97000, "
        "QP 19, PSN 13537718, ICRC ok",
        "     5   0.078580  #1 client <- server  NAK: remote access error, QP 19, PSN 13537718, ICRC ok",
        "                      warning: the server refused what the client sent with PSN 13537718",
        "     6   1.093259  #1 client -> server  CM Disconnect Request: ICRC ok",
        "     7   1.122004  #1 client <- server  CM Disconnect Reply: ICRC ok",
        "7 messages on 1 connection in 7 frames; 0 errors, 1 warning"]


def test_verbose_text_shows_the_fields(host):
    text = run(host, recorded("siw-rping-crc"), "-v", "--brief").stdout
    assert text.startswith("Connection 1: iWARP, client 192.0.2.12:58071, server 192.0.2.11:7174\n#1 ")
    assert "       4  DDP     STag                       0xaddb2600\n" in text
    assert '64 bytes: "rdma-ping-0: ABC' in text
