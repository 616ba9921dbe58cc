"""`tools/dev soak`: runs each job in each place, and prints a line for each."""

import argparse
import signal
import sys
from pathlib import Path

from harness.isolation import isolate
from soak.jobs import JOBS, Options
from soak.places import ADD_LINK, NAMES, Place


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/dev soak", description="docs/development.md describes the jobs.")
    parser.add_argument("build", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--job", action="append", choices=list(JOBS), help="only this job; may be repeated")
    parser.add_argument("--on", action="append", choices=NAMES, help="only there; may be repeated")
    parser.add_argument("--scale", type=float, default=1, help="a factor for every count and duration")
    parser.add_argument("--seed", type=int, default=1, help="of the moments at which a side is struck")
    parser.add_argument("--pause-us", type=int, default=0, help="a thread's mean rest after a batch")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of weft")
    arguments = parser.parse_args()
    if not 0 < arguments.scale <= 2:
        parser.error(f"--scale is {arguments.scale}, but must be above 0 and at most 2")
    if not 0 <= arguments.pause_us <= 1_000_000:
        parser.error(f"--pause-us is {arguments.pause_us}, but must be from 0 to 1000000")
    for setting in arguments.set:
        if "=" not in setting:
            parser.error(f"--set takes KEY=VALUE, and '{setting}' has no '='")
    return arguments


def obstacle(job: str, place: Place, is_isolated: bool) -> str:
    if not place.is_dpdk:
        return ""
    if job == "races":
        return "DPDK is not built with ThreadSanitizer"
    if not (place.build / "transport/dpdk/libweft-dpdk.so").exists():
        return "weft was built without DPDK"
    return "" if is_isolated else "DPDK needs a network namespace, and `unshare --net` was refused"


def passes(job: str, place: Place, options: Options) -> bool:
    try:
        print(f"{job} on {place.name}: {JOBS[job](place, options)}", flush=True)
        return True
    except (AssertionError, BrokenPipeError) as error:
        details = "\n".join(process.describe() for process in place.processes)
        print(f"{job} on {place.name} FAILED: {str(error).splitlines()[0]}\n{details}", flush=True)
        return False
    finally:
        for process in place.processes:
            process.kill()


def main() -> int:
    arguments = parse()
    is_isolated = isolate(ADD_LINK)
    options = Options(arguments.scale, arguments.seed, arguments.pause_us)
    settings = dict(setting.split("=", 1) for setting in arguments.set)
    failures = 0
    for job in arguments.job or JOBS:
        for name in arguments.on or NAMES:
            place = Place(name, arguments.build.resolve(), settings)
            if reason := obstacle(job, place, is_isolated):
                print(f"{job} on {name} is left out: {reason}", flush=True)
            else:
                failures += not passes(job, place, options)
    return 1 if failures else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
