"""Which file a trace goes to, and how it ends when it cannot go on."""

import os
import shlex

import pytest

from support.capture import tshark
from support.stage import IS_ROOT, USER_ID
from support.trace import events, records

A_MEGABYTE = ["connect", *["write:10000", "client:1"] * 100, "read:10000", "client:1", "diff:10000"]


def traced(host, name, *command, status=0):
    return host.command("run", "--trace", name, *command, status=status)


def posted_lengths(path):
    return [int(post["length"]) for post in events(path, "post-send")]


def names_in(folder):
    return {path.name for path in folder.iterdir() if ".pcapng" in path.name}


def finished(process):
    return process.stdout.endswith("client 101: success\nno bits differ\n")


def test_a_forked_child_and_a_new_program_each_get_a_file(either, talker):
    steps = ("cd connect write:1 client:1 fork connect write:2 client:1 exec connect write:3 client:1 exit "
             "write:4 client:1 exec connect write:5 client:1")
    parent = either.run(talker, *steps.split(), settings={"trace.file": "t.pcapng"})
    child = next(int(line.split()[1]) for line in parent.stdout.splitlines() if line.startswith("child"))
    wanted = {"t.pcapng": (parent.pid, [1, 4]), f"t.{child}.pcapng": (child, [2]),
              f"t.{child}-2.pcapng": (child, [3]), f"t.{parent.pid}.pcapng": (parent.pid, [5])}
    assert names_in(either.scratch) == set(wanted)
    for name, (pid, lengths) in wanted.items():
        path = either.scratch / name
        assert [start["pid"] for start in events(path, "start")] == [str(pid)]
        assert posted_lengths(path) == lengths
        causes = [records(path)[int(done["post"]) - 1] for done in events(path, "completion")]
        assert [cause.name for cause in causes] == ["post-send"] * len(lengths)


def test_a_second_run_replaces_the_file_unless_the_first_is_still_writing(host, talker):
    path = host.scratch / "t.pcapng"
    traced(host, "t.pcapng", talker, "connect", "write:1", "client:1")
    first = host.spawn(host.weft, "run", "--trace", path, talker, "connect", "read:2", "client:1", "async")
    first.wait_for_output("client 1")
    second = traced(host, "t.pcapng", talker, "connect", "write:3", "client:1")
    assert posted_lengths(path) == [2]
    assert posted_lengths(host.scratch / f"t.{second.pid}.pcapng") == [3]
    assert path.stat().st_mode & 0o777 == 0o600


def test_weft_env_traces_each_program_of_a_shell(host, talker):
    weft, program = shlex.quote(str(host.weft)), shlex.quote(str(talker))
    host.spawn("sh", "-ec", f"""eval "$({weft} env --trace "it's here.pcapng")"; cd /; ibv_devices
               {program} connect write:1 client:1; {weft} run {program} connect write:2 client:1""").wait()
    (other,) = names_in(host.scratch) - {"it's here.pcapng"}
    assert posted_lengths(host.scratch / "it's here.pcapng") == [1]
    assert posted_lengths(host.scratch / other) == [2]


def test_a_program_that_does_nothing_leaves_an_empty_capture(host):
    traced(host, "t.pcapng", "true")
    assert tshark(host.scratch / "t.pcapng") == ""


@pytest.mark.parametrize("name, reason", [
    ("missing/t.pcapng", "No such file or directory"), ("missing/%p.pcapng", "No such file or directory"),
    (".", "Is a directory"), ("/t.pcapng", "Permission denied")])
def test_a_file_that_cannot_be_made_stops_the_run_at_once(host, name, reason):
    run = traced(host, name, "echo", "ran", status=2)
    assert f"cannot write the trace to {os.path.join(host.scratch, name)}: {reason}" in run.stderr
    assert run.stdout == ""


def test_the_size_limit_stops_the_trace_and_not_the_program(either, talker):
    run = either.run(talker, *A_MEGABYTE, settings={"trace.file": "t.pcapng", "trace.max_size": "100KiB"})
    path = either.scratch / "t.pcapng"
    assert finished(run) and run.stderr.count("stops at 100KiB: raise trace.max_size") == 1
    assert 89 << 10 < path.stat().st_size <= 100 << 10
    assert (records(path)[-1].name, records(path)[-1].fields) == ("stop", {"reason": "size-limit"})


def test_a_full_disk_stops_the_trace_and_not_the_program(host, talker):
    if not IS_ROOT:
        pytest.skip("mounting a small file system needs root")
    (host.scratch / "small").mkdir()
    run = shlex.join([str(host.weft), "run", "--trace", "small/t.pcapng", str(talker), *A_MEGABYTE])
    as_user = f"setpriv --reuid={USER_ID} --regid={USER_ID} --clear-groups"
    # The second time, the disk is full from the start.
    script = f"""mount -t tmpfs -o size=100k none small; {as_user} {run}; mv small/t.pcapng .
                 head -c 200000 /dev/zero > small/filler || {as_user} {run}"""
    both = host.spawn("unshare", "--mount", "sh", "-ec", script, user=0).wait()
    assert both.stdout.count("client 101: success\nno bits differ\n") == 2
    assert both.stderr.count("No space left on device; the program goes on") == 2
    assert 5 <= len(posted_lengths(host.scratch / "t.pcapng")) <= 10
    assert "Write" in tshark(host.scratch / "t.pcapng")


def test_a_limit_on_file_size_does_not_kill_the_program(host, talker):
    run = traced(host, "t.pcapng", "prlimit", "--fsize=100000", talker, *A_MEGABYTE)
    assert finished(run) and run.stderr.count("File too large; the program goes on") == 1
    assert 5 <= len(posted_lengths(host.scratch / "t.pcapng")) <= 10


@pytest.mark.parametrize("reader_stays", [True, False])
def test_a_trace_can_go_through_a_pipe(host, talker, reader_stays):
    host.spawn("mkfifo", "pipe").wait()
    reader = host.spawn("sh", "-c", "cat pipe > t.pcapng" if reader_stays else "head -c 100 pipe")
    run = traced(host, "pipe", talker, *A_MEGABYTE)
    reader.wait()
    assert finished(run)
    if reader_stays:
        assert posted_lengths(host.scratch / "t.pcapng") == [10_000] * 101
    else:
        assert run.stderr.count("Broken pipe; the program goes on") == 1
