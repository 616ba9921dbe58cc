"""Prints CI's last line from JUnit reports. Usage: count.py FAILED_STEPS REPORT..."""

import sys
from xml.etree import ElementTree


def fault_of(case: ElementTree.Element) -> str:
    for outcome in ("failure", "error", "skipped"):
        if case.find(outcome) is not None:
            return outcome
    return "skipped" if case.get("status") == "notrun" else ""  # GoogleTest's word for a disabled test.


def main(failed_steps: int, reports: list[str]) -> int:
    passed, faults = 0, []
    for report in reports:
        try:
            cases = list(ElementTree.parse(report).iter("testcase"))
        except (OSError, ElementTree.ParseError):
            cases = []
        if not cases:
            faults.append(f"no results: {report}")
        for case in cases:
            if fault := fault_of(case):
                faults.append(f"{fault}: {case.get('classname')}.{case.get('name')}")
            else:
                passed += 1
    # A step can fail with no test to show for it: a linter, or a leak that is found at exit.
    failed = max(len(faults), failed_steps)
    print(*faults, f"{passed} passed, {failed} failed", sep="\n")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
