"""`weft probe` as a command: its arguments, its outputs, and peers that are absent, die or babble."""

import json
import os
import pty
import random
import socket
import subprocess
import threading
from contextlib import suppress
from xml.etree import ElementTree

import pytest

from interop.breaches import BREACHES, choking, is_a
from interop.probing import PATIENT, report_of, start_probe, start_target, verdicts
from interop.proxy import Breach, Proxy
from interop.wire import CRC, REPLY_KEY, Op, Setup
from support.capture import dissect, tshark
from support.stage import SOURCE


def test_each_case_names_a_section_and_a_level(host):
    cases = json.loads(host.command("probe", "--list", "--json").stdout)
    assert len({case["name"] for case in cases}) == len(cases) >= 60
    assert {case["level"] for case in cases} == {"MUST", "SHOULD"}
    assert {case["section"].split(" §")[0] for case in cases} == {
        f"RFC {number}" for number in (5040, 5041, 5044, 6581, 7306)}
    listed = host.command("probe", "--list", "--only", "immediate,mpa.rtr-?e*").stdout
    assert [line.split()[0] for line in listed.splitlines()] == [
        "mpa.rtr-read", "mpa.rtr-send", "immediate.delivered", "immediate.solicited", "immediate.wrong-size"]


def test_the_printed_target_is_its_source(host):
    assert host.command("probe", "--print-target").stdout == (SOURCE / "tools/cli/probe/target.c").read_text()


@pytest.mark.parametrize("arguments, words", [
    ([], "name the peer"),
    (["127.0.0.1:0"], "not a number from 1 to 65535"),
    (["--listen", "7174"], "is a port with no host; write :7174"),
    (["[::1]:70000"], "not a number from 1 to 65535"),
    (["127.0.0.1", "--only", "mpa.bad-crk"], "did you mean mpa.bad-crc"),
    (["127.0.0.1", "--only", ","], "needs the name of a case"),
    (["127.0.0.1", "--only", "mpa.bad-crc"], "--faults"),
    (["127.0.0.1", "--only", "mpa.rtr-first"], "only with --listen"),
    (["127.0.0.1", "--timeout", "5"], "such as 500ms"),
    (["127.0.0.1", "--report", "/"], "is not empty"),
    (["127.0.0.1", "--junit", "no/such/file.xml"], "cannot write no/such/file.xml")])
def test_bad_usage_is_explained_before_any_connection(host, arguments, words):
    refused = host.command("probe", *arguments, status=2)
    assert words in refused.stderr and "On the peer" not in refused.stderr


def test_without_faults_the_peer_has_nothing_to_complain_of(host, port):
    target = start_target(host, port)
    report = report_of(start_probe(host, f"localhost:{port}", *PATIENT, "--settle", "0ms"), status=0)
    assert not any("faults" in case["needs"] for case in report["cases"])
    assert "--faults" in report["remarks"][0]
    assert "Terminate" not in target.stderr and "turned away" not in target.stderr


def test_a_revision_1_peer_without_extensions_gets_unsupported_not_fail(host, port):
    start_target(host, port, settings={"mpa.revision": 1, "atomics": False, "immediate_data": False})
    report = report_of(
        start_probe(host, f"127.0.0.1:{port}", *PATIENT, "--settle", "0ms", "--faults"), status=0)
    assert (report["peer"]["revisions"], report["peer"]["rtr_types"]) == ("1", "none")
    for name in ("mpa.rtr-read", "atomic.fetch-add", "immediate.delivered"):
        assert verdicts(report)[name] == "unsupported"


def test_a_report_holds_the_results_and_a_capture_of_each_failure(host, port):
    start_target(host, port)
    folder = host.scratch / "new/report"
    with Proxy(port, BREACHES["atomic.no-rights"][0]) as proxy:  # Every Terminate names 0/0/0.
        text = host.command(
            "probe", f"127.0.0.1:{proxy.port}", *PATIENT, "--faults", "--report", folder,
            "--junit", "out.xml",
            "--only", "ddp.write-bad-stag,rdmap.send", "--only", "mpa.crc-off", status=1).stdout
    assert "3 cases: 1 pass, 1 fail, 1 unsupported, 0 inconclusive" in text and "\x1b" not in text
    assert sorted(os.listdir(folder)) == [
        "ddp.write-bad-stag.pcap", "junit.xml", "report.txt", "results.json"]
    assert {"weft", "system", "timeout"} <= json.loads((folder / "results.json").read_text())["probe"].keys()

    suite = ElementTree.parse(host.scratch / "out.xml").find("testsuite")
    assert [suite.get(count) for count in ("tests", "failures", "skipped", "errors")] == ["3", "1", "1", "0"]
    assert "invalid STag" in suite.find("testcase[@name='ddp.write-bad-stag']/failure").get("message")

    capture = folder / "ddp.write-bad-stag.pcap"
    opcodes = [
        packet["iwarp_rdma.opcode"][-1] for packet in dissect(capture, "iwarp_rdma", ["iwarp_rdma.opcode"])]
    assert int(opcodes[0], 0) == Op.SEND and Op.TERMINATE in [int(opcode, 0) for opcode in opcodes]
    checked = tshark(capture, "-V", "-o", "tcp.check_checksum:TRUE", "-o", "ip.check_checksum:TRUE")
    assert "Good CRC32" in checked and "incorrect" not in checked and "Bad CRC32" not in checked


def test_progress_shows_on_a_terminal(host, port):
    start_target(host, port)
    ours, theirs = pty.openpty()
    command = [host.weft, "probe", f"127.0.0.1:{port}", *PATIENT, "--only", "rdmap.send"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True, timeout=120)
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while more := terminal.read(4096):
            shown += more
    assert b"[1/1] rdmap.send" in shown


def test_an_absent_peer_is_no_failure(host, port):
    probe = start_probe(host, f"127.0.0.1:{port}", "--wait", "100ms", "--junit", "out.xml")
    assert report_of(probe, status=3)["cases"] == []
    assert "Connection refused" in probe.stderr and f"rping -s -P -S 65535 -p {port}" in probe.stderr
    suite = ElementTree.parse(host.scratch / "out.xml").find("testsuite")
    assert [suite.get(count) for count in ("tests", "failures", "errors")] == ["1", "0", "1"]
    assert "Connection refused" in suite.find("testcase[@name='probe.contact']/error").get("message")


def test_a_peer_that_dies_is_not_a_string_of_failures(host, port):
    target = start_target(host, port)

    def dies(segment, connection):
        if fatal := is_a(Op.SEND_SOLICITED)(segment, connection):
            target.kill()
        return fatal

    with Proxy(port, Breach(hears=choking(dies))) as proxy:
        probe = start_probe(
            host, f"127.0.0.1:{proxy.port}", "--timeout", "60s", "--wait", "200ms", "--only", "rdmap")
        first, *rest = report_of(probe, status=3)["cases"]
    assert first["verdict"] == "pass"
    assert {case["verdict"] for case in rest} == {"inconclusive"} and len(rest) > 10


def test_one_stray_close_is_noted_but_is_no_failure(host, port):
    start_target(host, port)
    closes = [True]
    only_once = is_a(Op.SEND_SOLICITED, more=lambda f, c: closes and closes.pop())
    with Proxy(port, Breach(hears=choking(only_once))) as proxy:
        probe = start_probe(host, f"127.0.0.1:{proxy.port}", *PATIENT, "--only", "rdmap.send-solicited")
        case, = report_of(probe, status=0)["cases"]
    assert case["verdict"] == "pass" and "earlier attempt" in case["detail"]


def test_too_small_an_rping_buffer_is_explained(host, port):
    host.start("sh", "-c", f"while true; do rping -s -P -p {port}; sleep 0.1; done")
    probe = start_probe(host, f"127.0.0.1:{port}", *PATIENT)
    assert report_of(probe, status=3)["cases"] == [] and "-S 65535?" in probe.stderr


@pytest.mark.parametrize("opening", [b"SSH-2.0\r\n", bytes(Setup(REPLY_KEY, CRC, 1))], ids=["not MPA", "MPA"])
def test_a_babbling_peer_ends_the_run_in_good_order(host, opening):
    noise = random.Random(1).randbytes(200_000)

    def babble():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as stream, suppress(ConnectionError):
                    stream.recv(100)
                    stream.sendall(opening + noise)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=babble, daemon=True).start()
        probe = start_probe(host, f"127.0.0.1:{listener.getsockname()[1]}", *PATIENT)
        assert report_of(probe, status=3)["cases"] == []
        listener.shutdown(socket.SHUT_RDWR)
