"""What RFC 5042 asks for, beyond the checks of keys and ranges in tests/core and tests/verbs."""

import stat
from contextlib import suppress
from pathlib import Path


def test_forked_children_draw_keys_of_their_own(host, scenario):
    scenario(host, "keys_after_fork")


def without_getrandom(log):
    return ["strace", "-f", "-o", log, "-e", "trace=getrandom,openat", "-e", "inject=getrandom:error=EPERM"]


def test_secrets_come_from_the_kernel_where_getrandom_is_forbidden(either, scenario):
    assert "guess" not in scenario(either, "transfer", under=without_getrandom("calls")).stderr
    assert '"/dev/urandom"' in (either.scratch / "calls").read_text()


def test_keys_that_could_be_guessed_give_a_warning(network, scenario):
    emptied = ["unshare", "--mount", "sh", "-c", 'mount --bind /dev/null /dev/urandom && exec "$@"', "sh"]
    process = scenario(network.a, "transfer", under=[*emptied, *without_getrandom("/dev/null")], user=0)
    assert "may be able to guess keys" in process.stderr


def test_no_access_follows_an_invalidation_in_mid_transfer(either, scenario):
    scenario(either, "invalidate_in_mid_transfer")


def test_valgrind_sees_no_uninitialised_byte_leave(either, scenario):
    scenario(either, "transfer", under=["valgrind", "-q", "--error-exitcode=9", "--read-inline-info=no"])


def test_files_are_private_and_a_killed_process_leaves_none(either, node, scratch):
    either.run("true")
    shared = set(scratch.rglob("*"))
    server, client = node(either), node(either)
    server.ask("listen")
    assert client.ask("open 1")["established"] == 1

    (counters,) = scratch.glob(".local/state/weft/counters-*")  # The ports' counters outlive a process.
    assert stat.S_IMODE(counters.stat().st_mode) == 0o600
    for side in (server, client):
        opened = []
        for link in Path(f"/proc/{side.process.pid}/fd").iterdir():
            with suppress(FileNotFoundError):  # A ring's file is closed once it has been handed over.
                opened.append(str(link.readlink()))
        maps = Path(f"/proc/{side.process.pid}/maps").read_text().splitlines()
        mapped = [line.split(maxsplit=5)[-1] for line in maps if "rw-s" in line]
        named = [name for name in opened + mapped if name.startswith("/") and "(deleted)" not in name]
        assert {name for name in named if not name.startswith("/proc/")} <= {"/dev/null", str(counters)}
        side.process.kill()
    assert set(scratch.rglob("*")) == shared | {counters}
    assert stat.S_IMODE((scratch / ".local/state/weft").stat().st_mode) == 0o700
