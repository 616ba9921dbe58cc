"""`weft run --strict` fails programs with races, and passes correct ones."""

import re

import pytest

STRICT = {"strict": True}
IOVA = """
import ctypes, sys
verbs = ctypes.CDLL("libibverbs.so.1")
pointer = ctypes.c_void_p
verbs.ibv_get_device_list.restype = ctypes.POINTER(pointer)
verbs.ibv_open_device.restype = verbs.ibv_alloc_pd.restype = verbs.ibv_reg_mr_iova.restype = pointer
pd = verbs.ibv_alloc_pd(pointer(verbs.ibv_open_device(pointer(verbs.ibv_get_device_list(None)[0]))))
memory = ctypes.create_string_buffer(8)
for shift in (1 << 40, 1):
    iova = ctypes.c_uint64(ctypes.addressof(memory) + shift)
    print(verbs.ibv_reg_mr_iova(pointer(pd), memory, ctypes.c_size_t(8), iova, 1) is not None)
"""


@pytest.mark.parametrize("name, symptom", [
    ("reused_buffer", "the peer got 'second'"), ("early_connect", "REJECTED"), ("late_arm", "no event came")])
def test_a_race_shows_only_under_strict(either, name, symptom):
    either.run(either.build / "examples" / name)
    assert symptom in either.run(either.build / "examples" / name, settings=STRICT, status=1).stdout


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_rping_and_ucmatose_pass(path, either, port, seed):
    either.settings |= {**STRICT, "fault.seed": seed}
    rping = ["rping", "-a", "127.0.0.1", "-p", port, "-C", 20, "-V"]
    either.run_pair([*rping, "-s"], [*rping, "-c"], port)
    ucmatose = ["ucmatose", "-p", port, "-c", 4]
    either.run_pair(ucmatose, [*ucmatose, "-s", "127.0.0.1"], port)


def test_the_failover_example_passes(host, protocol):
    host.command("cluster", "-n", 2, "--rails", 2, "--strict", "--protocol", protocol,
                 host.build / "examples/failover")


def test_an_iova_needs_the_page_offset_of_its_address(host):
    assert host.run("/usr/bin/python3", "-c", IOVA).stdout.split() == ["True", "True"]
    strict = host.run("/usr/bin/python3", "-c", IOVA, settings=STRICT)
    assert strict.stdout.split() == ["True", "False"] and "same offset" in strict.stderr


def test_there_are_no_lids(host, port):
    host.settings |= {**STRICT, "roce.udp_port": port}
    server = host.start("ibv_rc_pingpong", "-p", port).wait_for_listener(port)
    host.run("ibv_rc_pingpong", "-p", port, host.address, status=1)
    assert "no LIDs" in server.wait(status=1).stderr
    pingpong = ["ibv_rc_pingpong", "-p", port, "-g", 0, "-n", 50, "-e"]
    host.run_pair(pingpong, [*pingpong, host.address], port)


def test_the_seed_decides(host):
    def choices(seed):
        run = host.command("run", "--strict", f"--set=fault.seed={seed}", "--set=log=debug",
                           host.build / "examples/reused_buffer", status=1)
        return sorted(re.findall(r"strict: (\w+ [12] waits \d+)", run.stderr))
    assert choices(7) == choices(7) != choices(8) and len(choices(7)) == 6
