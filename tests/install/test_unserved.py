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


@pytest.mark.parametrize("suffix", [b"-rdmav%s.so", b"-rdmaX%s.so"], ids=["known ABI", "unknown ABI"])
def test_an_unknown_release_gets_one_message(host, suffix):
    known = Path(re.search(r"/\S+libibverbs\.so\S+", host.command("doctor").stdout)[0]).read_bytes()
    number = re.search(rb"-rdmav(\d+)\.so", known)[1]
    library = host.scratch / "libibverbs.so.1.99.999.0"
    library.write_bytes(known.replace(b"-rdmav%s.so" % number, suffix % number))
    library.chmod(0o644)
    (host.scratch / "libibverbs.so.1").symlink_to(library.name)
    process = host.run("ibv_devices", env={"LD_LIBRARY_PATH": str(host.scratch)})
    assert process.stderr.count(f"weft: {library} is not from rdma-core 36 to") == 1
    assert "weft0" not in process.stdout
