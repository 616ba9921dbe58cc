"""`weft run --check`: each mistake of mistakes.c gives its finding, and its correct twin gives none."""

import re
from pathlib import Path

import pytest

from support.check import findings, summary
from support.roce import on_roce

SOURCE = Path(__file__).with_name("mistakes.c").read_text().splitlines()

# The case, its findings, words of the report, and a part of a line of mistakes.c that a backtrace shows.
CASES = [
    ("never_signaled", ["unsignaled"], "all 16 requests in the send queue", "if (write_to_b(signaled"),
    ("more_sends_than_cq", ["cq-too-small"], "a CQ of 4 entries has 5 completions", "MUST(write_to_b("),
    ("more_receives_than_cq", ["cq-too-small"], "a CQ of 4 entries has 5 completions", "i < 4 + wrong"),
    ("more_shared_receives_than_cq", ["cq-too-small"], "has 5 completions", "reopen(4, true)"),
    ("flush_overruns_cq", ["cq-too-small"], "a CQ of 4 entries overran", "reopen(4, false)"),
    ("send_without_receive", ["no-receive"], "none was ever posted", "pair = open_pair(64"),
    ("reuse_before_completion", ["buffer-changed"], "was changed before its completion", "5000"),
    ("reuse_end_of_large_buffer", ["buffer-changed"], "was changed", "piece(mr, size)"),
    ("reuse_after_unsignaled", ["buffer-changed"], "of Write 0x0 of QP", "IBV_SEND_INLINE"),
    ("reuse_before_answer", ["buffer-changed"], "of Send 0x0 of QP", "start_send(0"),
    ("reuse_after_fence", ["buffer-changed"], "was changed", "IBV_SEND_FENCE"),
    ("deregister_under_send", ["deregistered"], "before the completion of Write", "ibv_dereg_mr(end->mr)"),
    ("deregister_under_receive", ["deregistered"], "before the completion of receive", "post_receive("),
    ("deregister_under_peer", ["deregistered"], "which had been deregistered", "drop_region(&pair.b)"),
    ("post_with_deregistered_key", ["deregistered"], "request 0x0 of QP", "SIGNALED, sge)"),
    ("unmap_before_send", ["unmapped"], "whose memory has been unmapped", "MUST(write_to_b("),
    ("unmap_under_send", ["unmapped"], "was unmapped before its completion", "MUST(write_to_b("),
    ("unmap_under_peer", ["unmapped"], "the peer of QP", "pair = open_pair(64"),
    ("unmap_under_receive", ["unmapped"], "was unmapped before QP", "rdma_destroy_qp(pair.b.id)"),
    ("remap_under_receive", ["unmapped"], "was unmapped before QP", "rdma_destroy_qp(pair.b.id)"),
    ("iova_cut_by_peer", ["truncated-iova"], "so 0x7f1280001008, which", "ibv_reg_mr_iova("),
    ("iova_sign_extended", ["truncated-iova"], "at 0xffffffff80001000", "ibv_reg_mr_iova("),
    ("iova_cut_by_owner", ["truncated-iova"], "the region starts at 0x80001000", "ibv_reg_mr_iova("),
    ("iova_merely_wrong", ["truncated-iova"], "would have hit", "ibv_reg_mr_iova("),
    ("old_key_after_local_invalidate", ["invalidated"], "which had been invalidated", "IBV_WR_LOCAL_INV"),
    ("key_after_send_with_invalidate", ["invalidated"], "Send with Invalidate", "run_on_b(&request"),
    ("old_key_after_rebinding", ["invalidated"], "binding its window again", "ibv_bind_mw("),
    ("completion_event_kept", ["unacknowledged"], "destroying this CQ hangs", "ibv_destroy_cq(pair.a.cq)"),
    ("cm_event_kept", ["unacknowledged"], "destroying this rdma_cm id hangs", "rdma_destroy_id(id)"),
    ("async_event_kept_until_exit", ["unacknowledged", "leak"], "1 event of this QP", "reopen(64, true)"),
    ("region_left_at_exit", ["leak"], "3 memory regions were never destroyed", "ibv_reg_mr(pd,"),
    ("cq_left_at_close", ["leak"], "CQ was still there when its device was closed", "ibv_close_device("),
    ("pd_left_to_destructor", ["leak"], "1 PD was never destroyed", "left_to_the_destructor = "),
    ("pd_left_in_child", ["leak"], "1 PD was never destroyed", "ibv_alloc_pd(pair.pd->context)"),
]


def run(host, case, how="wrong", status=0, **settings):
    named = {f"check.{key}": value for key, value in (settings or {"enabled": True}).items()}
    return host.run(host.build / "tests/check/mistakes", case, how, status=status, settings=named)


def test_every_case_and_every_finding_is_listed(host):
    assert {case[0] for case in CASES} == set(re.findall(r"CASE\((\w+)\),", "".join(SOURCE)))
    refusal = host.command("run", "--set=check.ignore=leek", "true", status=2).stderr
    names = re.search(r"any of (.*), with commas", refusal)[1].replace(" and ", ", ").split(", ")
    assert {name for case in CASES for name in case[1]} == set(names)
    manual = (Path(__file__).parents[2] / "docs/debugging.md").read_text()
    assert all(f"| `{name}` |" in manual for name in names)


# What becomes of objects and their events is the same on both protocols. On RoCE, a retransmission could read
# the buffer of unmap_under_send just as it goes.
RUNS = [("iwarp", *case) for case in CASES] + [
    ("roce", *case) for case in CASES
    if not {"leak", "unacknowledged", "unmap_under_send"} & {case[0], *case[1]}]


@pytest.mark.parametrize("protocol, case, names, words, line", RUNS, ids=[f"{p}-{c}" for p, c, *_ in RUNS])
def test_a_mistake_and_its_correct_twin(host, protocol, case, names, words, line):
    host = on_roce(host) if protocol == "roce" else host
    right = run(host, case, "right", fail=True)
    assert (findings(right), summary(right), right.stdout) == (set(), "no findings", "finished\n")
    wrong = run(host, case)
    assert findings(wrong) == set(names)
    assert words in wrong.stderr and "weft:   rule: " in wrong.stderr
    shown = [SOURCE[int(number) - 1] for number in re.findall(r"#\d+ \S+ \S*mistakes\.c:(\d+)", wrong.stderr)]
    assert any(line in each for each in shown)


def test_the_flag_turns_it_on_and_it_is_off_without(host):
    command = [host.build / "tests/check/mistakes", "region_left_at_exit", "wrong"]
    assert host.command("run", *command).stderr == ""
    assert summary(host.command("run", "--check", "--set=log=off", *command)) == "2 findings: 2 leak"


def test_a_repeated_finding_is_shown_once(host):
    process = run(host, "reuse_before_completion")
    assert process.stderr.count("rule: ") == 1
    assert summary(process) == "1 finding: 1 buffer-changed; 2 more at the same places"


def test_findings_can_fail_the_run(host):
    assert run(host, "never_signaled", status=66, fail=True).stdout == "finished\n"
    assert summary(run(host, "never_signaled", fail=True, ignore="leak, unsignaled")) == "no findings"


def test_it_works_beside_a_trace_and_final_counters(host):
    host.settings.update({"trace.file": "trace.pcapng", "stat.file": "counts"})
    assert findings(run(host, "never_signaled", status=66, fail=True)) == {"unsignaled"}
    assert host.command("decode", "trace.pcapng").stdout.count("post-send") == 16
    assert '"qps":[]' in (host.scratch / "counts").read_text()


def test_a_programs_own_failure_keeps_its_status(host):
    host.settings.update({"check.fail": True, "max_srq": 0})
    example = host.run(host.build / "examples/srq_resize", status=1)
    assert findings(example) == {"leak"}


def test_without_libdw_a_backtrace_has_files_and_offsets(host):
    (host.scratch / "libdw.so.1").write_text("not a library")
    process = host.run(host.build / "tests/check/mistakes", "never_signaled", "wrong",
                       settings={"check.enabled": True}, env={"LD_LIBRARY_PATH": str(host.scratch)})
    offsets = re.findall(r"#\d+ \S*/mistakes\+(0x\w+)", process.stderr)
    lines = host.spawn("addr2line", "-ife", host.build / "tests/check/mistakes", *offsets).wait().stdout
    assert "never_signaled" in lines.split()
