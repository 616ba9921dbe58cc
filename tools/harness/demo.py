"""`tools/dev demo`: stock RDMA programs talk to each other over weft, on both paths of one host."""

import sys
from pathlib import Path
from typing import Sequence

from harness import perftest
from harness.ports import free_port
from harness.process import Process, ProcessError


def start(weft: Path, command: Sequence[object], suffix: str = "") -> Process:
    print("$ weft run", *command, suffix, flush=True)
    return Process([weft, "run", *command])


def show_pair(weft: Path, server: Sequence[object], client: Sequence[object], port: int) -> str:
    with start(weft, server, "&") as listener:
        listener.wait_for_listener(port)
        output = start(weft, client).wait().stdout
        listener.wait()
    return output


def show_perftest(weft: Path, flags: Sequence[str], program: str, *options: object) -> dict[str, float]:
    port = free_port()
    server, client = ([*flags, *command] for command in perftest.commands(program, options, port))
    return perftest.results(show_pair(weft, server, client, port))[0]


def main(weft: Path) -> None:
    print(start(weft, ["ibv_devices"]).wait().stdout)

    port = free_port()
    common = ["-a", "127.0.0.1", "-p", port, "-C", 3, "-V"]
    print(show_pair(weft, ["rping", "-s", *common], ["rping", "-c", "-v", *common], port))

    paths: dict[str, list[str]] = {"in shared memory": [], "on the wire": ["--transport", "sockets"]}
    for path, flags in paths.items():
        latency = show_perftest(weft, flags, "ib_send_lat", "-s", 64, "-n", 2000)
        print(f"64 B Send latency: {latency['median']:.1f} us {path}\n")
        bandwidth = show_perftest(weft, flags, "ib_write_bw", "-s", 65536, "-n", 10000, "-N")
        print(f"64 KiB Write bandwidth: {bandwidth['MiB/s']:.0f} MiB/s {path}\n")
    print(f"To run a program of your own: {weft} run PROGRAM")


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]) / "tools/weft")
    except ProcessError as error:
        sys.exit(f"{error}\nThe demo failed. `{sys.argv[1]}/tools/weft doctor` may say why.")
    except KeyboardInterrupt:
        sys.exit(130)
