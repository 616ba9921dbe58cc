"""Each fault in docs/debugging.md. Both ends of the connection are in one process."""

import re

import pytest

from support.roce import counters, on_roce
from support.trace import events, records

FLUSHED = "Work Request Flushed Error"
RETRIES = "transport retry counter exceeded"
FATAL = "local work queue catastrophic error"
INVALID = "invalid request local work queue error"
DISCONNECTED = "RDMA_CM_EVENT_DISCONNECTED"
THREE_DATAGRAMS = "datagrams recv:3 send:1 send:2 send:3 client:3 server:2"
SOON = "connect:12"  # RoCE then gives up after about 0.1 s.


@pytest.fixture
def run(talker):
    def run_with_faults(host, steps, settings=(), **faults):
        named = {f"fault.{key}": value for key, value in faults.items()}
        return host.run(talker, *steps.split(), settings={"log": "info", **dict(settings), **named})
    return run_with_faults


def lines(process):
    return process.stdout.splitlines()


def struck(process, kind):
    return [int(number) for number in re.findall(rf"fault\.{kind} strikes \w+ (\d+)", process.stderr)]


def test_the_nth_registration_fails(either, run):
    assert lines(run(either, "register " * 4, registration="2-3")) == [
        "register: done", *["register: Cannot allocate memory"] * 2, "register: done"]


def test_allocating_and_registering_again_count_too_and_a_failure_changes_nothing(either, run):
    steps = "connect allocate allocate revoke write:8 read:8 client:2 revoke read:8 client:1"
    *output, last = lines(run(either, steps, registration="4-5"))  # Connecting registers two buffers.
    assert output == ["allocate: done", "allocate: Cannot allocate memory", "revoke: Cannot allocate memory",
                      "client 1: success", "client 2: success", "revoke: done"]
    assert last == "client 3: remote access error"


@pytest.mark.parametrize("status, text", [(None, "general error"), ("rem_access_err", "remote access error")])
def test_the_nth_completion_fails_and_its_qp_with_it(either, run, status, text):
    steps = "connect write:8 client:1 quiet:8 write:8 write:8 client:2 states write:8 client:1"
    output = lines(run(either, steps, completion=2, **({"status": status} if status else {})))
    assert output[:3] == ["client 1: success", f"client 3: {text}", f"client 4: {FLUSHED}"]
    assert output[3].startswith("client ERR") and output[4] == f"client 5: {FLUSHED}"


def test_a_receive_can_be_the_completion_that_fails(host, run):
    # On iWARP, the Send has completed before it arrives.
    assert lines(run(host, "connect recv:2 send:8 client:1 server:2 client-cm server-cm", completion=2)) == [
        "client 1: success", "server 1: general error", f"server 2: {FLUSHED}",
        f"client: {DISCONNECTED}", f"server: {DISCONNECTED}"]


def test_a_delay_holds_a_message_and_those_behind_it(either, run):
    steps = "connect recv:3 send:1 server:1 clock send:2 send:3 server:1 clock server:1 client:3"
    first, before, second, after, *rest = lines(run(either, steps, delay=2, delay_time="300ms"))
    assert int(after.split()[1]) - int(before.split()[1]) >= 300
    assert [first, second, *rest] == [
        *(f"server {n}: success, {n} bytes" for n in (1, 2, 3)), *(f"client {n}: success" for n in (1, 2, 3))]


def test_a_delay_beyond_the_retries_fails_the_request_on_roce(host, run):
    assert lines(run(on_roce(host), f"{SOON} write:8 client:1", delay=1, delay_time="1h")) == [
        f"client 1: {RETRIES}"]


def test_a_cut_on_iwarp(host, run):
    steps = "connect recv:3 send:1 send:900000 send:3 client:3 server:3 async client-cm server-cm states"
    assert lines(run(host, steps, cut=2)) == [
        "client 1: success", "client 2: success", f"client 3: {FLUSHED}",
        "server 1: success, 1 bytes", "server 2: success, 900000 bytes", f"server 3: {FLUSHED}",
        f"client: {FATAL}", f"client: {DISCONNECTED}", f"server: {DISCONNECTED}", "client ERR, server ERR"]


def test_a_cut_on_roce(host, run):
    steps = "connect:14 recv:3 send:1 send:90000 send:3 send:4 server:2 reply:8 client:4 server:2 states"
    assert lines(run(on_roce(host), steps, cut=2)) == [
        "server 1: success, 1 bytes", "server 2: success, 90000 bytes",
        "client 1: success", "client 2: success", f"client 3: {RETRIES}", f"client 4: {FLUSHED}",
        f"server 5: {RETRIES}", f"server 3: {FLUSHED}", "client ERR, server ERR"]


@pytest.mark.parametrize("markers", [False, True])
@pytest.mark.parametrize("size", [0, 1000])
def test_corruption_on_iwarp_breaks_the_connection(host, run, markers, size):
    steps = f"connect recv:2 send:470 send:{size} server:2 async async client-cm server-cm states"
    process = run(host, steps, {"mpa.markers": markers}, corrupt=2)
    assert lines(process) == [
        "server 1: success, 470 bytes", f"server 2: {FLUSHED}", f"server: {FATAL}", f"client: {FATAL}",
        f"client: {DISCONNECTED}", f"server: {DISCONNECTED}", "client ERR, server ERR"]
    assert re.search("the peer sent Terminate: .*CRC", process.stderr)


def test_without_crcs_one_bit_arrives_wrong_and_the_seed_says_which(host, run):
    def difference(seed):
        steps = "connect recv:1 send:5000 server:1 diff:5000"
        return lines(run(host, steps, {"mpa.crc": False, "mpa.markers": True}, corrupt=1, seed=seed))[1]

    assert difference(1).startswith("1 bits differ") and difference(1) == difference(1) != difference(2)


def test_a_dropped_send_on_iwarp_is_noticed_at_the_next(host, run):
    process = run(host, "connect recv:2 send:100000 send:2 server:2 async async", drop=1)
    assert lines(process) == [f"server 1: {FLUSHED}", f"server 2: {FLUSHED}",
                              f"server: {INVALID}", f"client: {FATAL}"]
    assert re.search("the peer sent Terminate: .*MSN", process.stderr)


def test_a_dropped_write_on_iwarp_is_never_noticed(host, run):
    steps = "connect recv:1 write:100000 send:0 client:2 server:1 diff:100000 states"
    process = run(host, steps, {"trace.file": "t.pcapng"}, drop=1)
    assert lines(process) == ["client 1: success", "client 2: success", "server 1: success, 0 bytes",
                              "800000 bits differ, from 0", "client RTS, server RTS"]
    trace = records(host.scratch / "t.pcapng")
    assert events(host.scratch / "t.pcapng", "fault") == [{"kind": "drop", "number": "1"}]
    causes = [trace[record.cause - 1] for record in trace if record.kind == "sent" and record.cause]
    assert [post.fields["op"] for post in causes] == ["send"]


def test_a_dropped_read_on_iwarp_is_noticed_at_the_next(host, run):
    assert lines(run(host, "connect read:8 read:16 client:2 async async", drop=1)) == [
        f"client 1: {FLUSHED}", "client 2: remote invalid request error",
        f"server: {INVALID}", f"client: {FATAL}"]


def test_a_dropped_response_on_iwarp_is_noticed_at_one_that_does_not_fit(host, talker):
    process = host.start(talker, *"connect read:8 pause read:16 client:2".split(), settings={"fault.drop": 2})
    process.wait_for_output("strikes message 2").wait()
    assert len(lines(process)) == 2 and "success" not in process.stdout
    assert "we sent Terminate" in process.stderr


@pytest.mark.parametrize("kind", ["drop", "corrupt"])
def test_reliable_roce_recovers_from_a_fault_in_every_message(host, run, kind):
    steps = "connect recv:2 send:0 write:50000 read:9000 add send:7 client:5 server:2 diff:50000"
    process = run(on_roce(host), steps, **{kind: "1-"})
    assert lines(process) == [*(f"client {n}: success" for n in range(1, 6)),
                              "server 1: success, 0 bytes", "server 2: success, 7 bytes", "no bits differ"]
    assert struck(process, kind) == list(range(1, 8))  # Five requests and two responses.
    counted = counters(process.stderr)
    assert counted["retransmission"] >= 5 and counted.get("bad_icrc", 0) == (7 if kind == "corrupt" else 0)


@pytest.mark.parametrize("kind", ["drop", "corrupt"])
def test_a_datagram_is_lost_for_good(host, run, kind):
    assert lines(run(on_roce(host), THREE_DATAGRAMS, **{kind: 2})) == [
        *(f"client {n}: success" for n in (1, 2, 3)),
        "server 1: success, 41 bytes", "server 2: success, 43 bytes"]


def test_datagrams_come_late_and_in_order_after_a_delay_and_never_after_a_cut(host, run):
    process = run(on_roce(host), THREE_DATAGRAMS, {"trace.file": "t.pcapng"}, delay=1, cut=2)
    assert lines(process)[2:] == [
        "client 3: success", "server 1: success, 41 bytes", "server 2: success, 42 bytes"]
    assert len([record for record in records(host.scratch / "t.pcapng") if record.kind == "sent"]) == 2


@pytest.mark.parametrize("kind", ["drop", "corrupt"])
@pytest.mark.parametrize("size", [2, 2500])
def test_a_send_on_uc_is_lost_for_good(host, run, kind, size):
    steps = f"unreliable recv:3 send:1 send:{size} send:3 client:3 server:2"
    process = run(on_roce(host), steps, **{kind: 2})
    assert lines(process) == [*(f"client {n}: success" for n in (1, 2, 3)),
                              "server 1: success, 1 bytes", "server 2: success, 3 bytes"]
    assert counters(process.stderr).get("bad_icrc", 0) == (kind == "corrupt")


def test_sends_on_uc_come_late_and_in_order_after_a_delay_and_never_after_a_cut(host, run):
    steps = "unreliable recv:3 clock send:1 send:2500 send:3 server:1 clock server:1 client:3"
    process = run(on_roce(host), steps, {"trace.file": "t.pcapng"}, delay=1, delay_time="200ms", cut=2)
    before, first, after, *rest = lines(process)
    assert int(after.split()[1]) - int(before.split()[1]) >= 200
    assert [first, *rest] == ["server 1: success, 1 bytes", "server 2: success, 2500 bytes",
                              *(f"client {n}: success" for n in (1, 2, 3))]
    sent = [record for record in records(host.scratch / "t.pcapng") if record.kind == "sent"]
    assert len(sent) == 1 + 3  # At a path MTU of 1024.


@pytest.mark.parametrize("rtr", ["read", "write", "send", "none"])
def test_ready_to_receive_messages_are_not_counted(host, run, rtr):
    process = run(host, "connect write:8 read:8 client:2", {"mpa.rtr": rtr}, delay="1-", delay_time="1ms")
    assert struck(process, "delay") == [1, 2, 3]


def test_the_same_seed_strikes_the_same_messages_on_both_protocols(host, run):
    def delayed(place, seed, **more):
        steps = "connect " + "write:8 " * 200 + "client:200"
        return struck(run(place, steps, delay="10%", delay_time="1ms", seed=seed, **more), "delay")

    first = delayed(host, 7)
    assert 8 <= len(first) <= 35
    assert first == delayed(host, 7, registration=99) == delayed(on_roce(host), 7) != delayed(host, 8)


@pytest.mark.parametrize("kind", ["drop", "corrupt", "cut", "completion"])
def test_a_fault_by_chance_has_the_same_outcome_each_time(either, run, kind):
    def outcome():
        steps = "connect:14 recv:60 " + "".join(f"send:{size} " for size in range(60)) + "server:1"
        if kind == "completion":
            steps = "connect " + "write:8 " * 60 + "client:60"
        elif kind == "cut":
            steps = steps.replace("server:1", "client:60")
        else:
            steps = steps.replace("server:1", "server:60")
        process = run(either, steps, seed=3, **{kind: "10%"})
        return lines(process), struck(process, kind)[0]

    assert outcome() == outcome()
