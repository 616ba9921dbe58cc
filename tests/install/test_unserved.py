"""What weft cannot serve gets a message that says why."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.stage import IS_ROOT, copy_for_everyone


@pytest.mark.parametrize("linking", ["-static", "-static-pie"])
def test_a_static_program_is_named_and_still_runs(host, linking):
    program = host.scratch / "alone"
    subprocess.run(["cc", linking, "-xc", "-", "-o", program], input=b"int main() { return 7; }", check=True)
    program.chmod(0o755)
    assert "./alone is statically linked" in host.run("./alone", status=7).stderr
    found = host.run("alone", status=7, env={"PATH": f"/usr/bin:{host.scratch}"})
    assert f"{program} is statically linked" in found.stderr
    assert host.run("./alone", status=7, settings={"log": "error"}).stderr == ""


def test_the_dynamic_linker_and_scripts_are_not_taken_for_static(host):
    linker = re.search(r"/\S+/ld-linux\S+", host.spawn("ldd", "/bin/sh").wait().stdout)[0]
    script = host.scratch / "script"
    script.write_text(f"#!/bin/sh\n{'#' * 100}\nibv_devices\n")
    script.chmod(0o755)
    for command in ([linker, shutil.which("ibv_devices")], [script]):
        process = host.run(*command)
        assert "weft0" in process.stdout and "weft:" not in process.stderr


@pytest.mark.parametrize("privilege, how", [
    ("is setuid", ["chmod", "u+s"]),
    ("is setgid", ["chmod", "g+s"]),
    ("has file capabilities", ["setcap", "cap_net_bind_service=p"]),
    ("has file capabilities", ["setcap", "cap_net_bind_service=ep"]),
])
def test_a_privileged_program_is_named_exactly_when_it_misses_the_device(host, privilege, how):
    if not IS_ROOT:
        pytest.skip("making a privileged program needs root")
    program = copy_for_everyone(Path(shutil.which("ibv_devices")), host.scratch / "privileged")
    os.chown(program, 1, 1)
    host.as_root(*how, program)
    # A nosuid mount takes the privilege away, and mostly so does no_new_privs.
    for prefix in ([], ["setpriv", "--no-new-privs"]):
        process = host.spawn(*prefix, host.weft, "run", program).wait(status=None)
        assert (f"{program} {privilege}" in process.stderr) == ("weft0" not in process.stdout)


def changed_libibverbs(host, name, change):
    known = Path(re.search(r"/\S+libibverbs\.so\S+", host.command("doctor").stdout)[0]).read_bytes()
    library = host.scratch / name
    library.write_bytes(change(known))
    library.chmod(0o644)
    return library


def test_a_library_whose_name_tells_nothing_is_served(host):
    changed_libibverbs(host, "libibverbs.so.1", lambda code: code)
    assert "arrived intact" in host.command("doctor", env={"LD_LIBRARY_PATH": str(host.scratch)}).stdout


def test_a_wheels_renamed_copy_is_served(host):
    library = changed_libibverbs(host, "libibverbs-1a.so",
                                 lambda code: code.replace(b"libibverbs.so.1\0", b"libibverbs-1a\0\0\0"))
    script = f"""from ctypes import *
verbs = CDLL("{library}")
verbs.ibv_get_device_list.restype = POINTER(c_void_p)
verbs.ibv_open_device.restype = verbs.ibv_alloc_pd.restype = c_void_p
context = verbs.ibv_open_device(c_void_p(verbs.ibv_get_device_list(None)[0]))
print(bool(verbs.ibv_alloc_pd(c_void_p(context))))"""
    process = host.run("/usr/bin/python3", "-c", script)
    assert (process.stdout, process.stderr) == ("True\n", "")


def test_a_library_that_cannot_be_proved_gets_one_message(host):
    library = changed_libibverbs(host, "libibverbs.so.1",
                                 lambda code: code.replace(b"ibv_qp_to_qp_ex\0", b"ibv_qp_to_qp_xx\0"))
    environment = {"LD_LIBRARY_PATH": str(host.scratch)}
    process = host.run("ibv_devices", env=environment)
    assert process.stderr.count(f"cannot serve {library}, because it lacks ibv_qp_to_qp_ex") == 1
    assert "weft0" not in process.stdout
    assert "cannot serve" in host.command("doctor", env=environment, status=1).stdout
