"""Builds weft with clang, ASan and UBSan, fuzzes each target in turn, and reports runs and coverage."""

import argparse
import contextlib
import json
import math
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from fuzzing.targets import ROOT, TARGETS, Target
from harness.isolation import isolate
from harness.process import cpu_seconds_of

BUILD = ROOT / "build-fuzz"
FUZZER = BUILD / "tests/fuzz/fuzzer"
PROVIDER = BUILD / "provider/libweft.so"
COMPILE = "-fsanitize=fuzzer-no-link -fno-sanitize-recover=all -gline-tables-only " \
          "-fprofile-instr-generate -fcoverage-mapping -D_GLIBCXX_ASSERTIONS"


def build(weft: Path) -> None:
    """The shim and the `weft` command are the ordinary build's: they must start without a sanitizer."""
    if not (BUILD / "build.ninja").exists():
        cache = "ccache " if shutil.which("ccache") else ""
        subprocess.run(["meson", "setup", BUILD, ROOT, "-Dfuzzer=true", "-Doptimization=1",
                        "-Db_sanitize=address,undefined", "-Db_lundef=false", f"-Dcpp_args={COMPILE}",
                        "-Dcpp_link_args=-fprofile-instr-generate"],
                       env={**os.environ, "CC": f"{cache}clang-19", "CXX": f"{cache}clang++-19"},
                       stdout=subprocess.DEVNULL, check=True)
    jobs = os.environ.get("JOBS", str(len(os.sched_getaffinity(0))))
    wanted = [str(path.relative_to(BUILD)) for path in (FUZZER, PROVIDER)]
    subprocess.run(["ninja", "-C", str(BUILD), "-j", jobs, *wanted], stdout=sys.stderr, check=True)
    for link in weft.parents[1].glob("provider/libweft-rdmav*.so"):
        if not (PROVIDER.parent / link.name).is_symlink():
            (PROVIDER.parent / link.name).symlink_to(PROVIDER.name)


class Campaign:
    """What has been found so far stays in the build directory, and the next run goes on from there."""

    def __init__(self, target: Target, weft: Path) -> None:
        self.target = target
        self.weft = weft
        self.directory = BUILD / "campaigns" / target.name
        self.corpus = self.directory / "corpus"
        self.corpus.mkdir(parents=True, exist_ok=True)
        target.unpack_corpus(self.corpus)

    def libfuzzer(self, *arguments: object, profile: str = os.devnull, seconds: float = math.inf) -> str:
        command = [*self.target.launcher(self.weft), "env", f"RDMAV_DRIVERS={PROVIDER.with_suffix('')}",
                   FUZZER, f"-max_len={self.target.max_size}", "-timeout=120", "-print_final_stats=1",
                   f"-artifact_prefix={self.directory}/", *arguments]
        variables = {"FUZZ_TARGET": self.target.name, "LLVM_PROFILE_FILE": profile,
                     "UBSAN_OPTIONS": "print_stacktrace=1"}
        log = self.directory / "log"
        with log.open("w") as file:
            process = subprocess.Popen(list(map(str, command)), env={**os.environ, **variables}, stderr=file)
        status = wait_or_stop(process, seconds)
        text = log.read_text(errors="replace")
        if status != 0:
            report = re.split(r"(?m)^#\d+\t.*\n", text)[-1]
            sys.exit(f"{report}\ntools/dev: {self.target.name} failed; the whole log is {log}")
        return text

    def fuzz(self, seconds: int) -> int:
        """Returns the number of runs."""
        log = self.libfuzzer(self.corpus, seconds=seconds)
        return int(re.findall(r"number_of_executed_units: (\d+)", log)[0])

    def lines_covered(self) -> tuple[int, int]:
        with tempfile.TemporaryDirectory() as scratch:
            self.libfuzzer("-runs=0", self.corpus, profile=f"{scratch}/%m.profraw")
            merged = self.directory / "coverage.profdata"
            subprocess.run(["llvm-profdata-19", "merge", "-o", merged, *Path(scratch).iterdir()], check=True)
        sources = [path for pattern in self.target.subject for path in ROOT.glob(pattern)]
        binary = PROVIDER if self.target.protocol else FUZZER
        report = subprocess.check_output(
            ["llvm-cov-19", "export", "--summary-only", "--instr-profile", merged, binary, *sources])
        lines = json.loads(report)["data"][0]["totals"]["lines"]
        return lines["covered"], lines["count"]

    def save(self) -> None:
        """Keeps few inputs that between them take every edge."""
        with tempfile.TemporaryDirectory() as scratch:
            self.libfuzzer("-set_cover_merge=1", "-use_counters=0", scratch, self.corpus)
            self.target.save_corpus(path.read_bytes() for path in Path(scratch).iterdir())


def wait_or_stop(process: "subprocess.Popen[bytes]", seconds: float) -> int:
    """Counts processor time, so a busy machine does as much work as an idle one."""
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(timeout=1)
        if cpu_seconds_of(process.pid) >= seconds:
            process.send_signal(signal.SIGUSR1)  # libFuzzer then ends after the current input.


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    by_name = {target.name: target for target in TARGETS}
    parser = argparse.ArgumentParser(prog="tools/dev fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"{', '.join(by_name)}; by default all")
    parser.add_argument("--seconds", type=int, default=600, help="processor time for each target (600)")
    parser.add_argument("--save", action="store_true", help="afterwards, rewrite tests/fuzz/corpus")
    parser.add_argument("--input", type=Path, metavar="FILE", help="only run this input, such as a finding")
    options = parser.parse_args(sys.argv[2:])
    if unknown := set(options.targets) - set(by_name):
        parser.error(f"there is no target {min(unknown)!r}; take one of {', '.join(by_name)}")
    isolate()
    weft = Path(sys.argv[1]) / "tools/weft"
    build(weft)
    if not options.input:
        print("| Target | Processor time | Runs | Lines covered |\n|---|---|---|---|", flush=True)
    for name in options.targets or by_name:
        campaign = Campaign(by_name[name], weft)
        if options.input:
            campaign.libfuzzer(options.input.resolve())
            print(f"{name} passes on {options.input}")
            continue
        start = processor_seconds()
        runs = campaign.fuzz(options.seconds)
        spent = processor_seconds() - start
        covered, count = campaign.lines_covered()
        coverage = f"{covered} of {count}, {covered / count:.0%}"
        print(f"| `{name}` | {spent:.0f} s | {runs:,} | {coverage} |", flush=True)
        if options.save:
            campaign.save()


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"tools/dev: {error}")
