"""How to start UCX's benchmark."""

import functools
import subprocess


@functools.cache
def ucx_perftest() -> tuple[str, ...]:
    """A build with MPI expects to be started by mpirun, unless it is told otherwise."""
    usage = subprocess.run(["ucx_perftest", "-h"], capture_output=True, text=True, check=False).stdout
    return ("ucx_perftest", "-P", "0") if "-P <0|1>" in usage else ("ucx_perftest",)
