"""A network of its own for a long run, which would otherwise use up the ports of its host."""

import os
import subprocess
import sys

_ISOLATED = "HARNESS_IS_ISOLATED"


def isolate(set_up: str = "") -> bool:
    """Starts this program over in a network namespace, if one can be had, and runs the shell script there."""
    if _ISOLATED in os.environ:
        subprocess.run(["sh", "-ec", f"PATH=$PATH:/usr/sbin:/sbin; ip link set lo up; {set_up}"], check=True)
        return True
    unshare = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    if subprocess.run([*unshare, "true"], stderr=subprocess.DEVNULL).returncode != 0:
        return False
    os.execvpe("unshare", [*unshare, *sys.orig_argv], {**os.environ, _ISOLATED: "1"})
