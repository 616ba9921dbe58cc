"""confine.py PROFILE ROOT COMMAND...: runs a command in ROOT under a container engine's seccomp profile.

PROFILE is in the JSON of Docker and Podman. It is read as they read it for a container with no capabilities.
"""

import errno
import json
import os
import platform
import sys
from typing import Any

import seccomp  # type: ignore[import]

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())


def action(name: str, error: int) -> Any:
    return {"SCMP_ACT_ALLOW": seccomp.ALLOW, "SCMP_ACT_ERRNO": seccomp.ERRNO(error)}[name]


def applies(rule: dict[str, Any]) -> bool:
    includes, excludes = rule.get("includes", {}), rule.get("excludes", {})
    return (not includes.get("caps") and ARCHITECTURE in includes.get("arches", [ARCHITECTURE])
            and ARCHITECTURE not in excludes.get("arches", []))


def condition(argument: dict[str, Any]) -> Any:
    comparison = getattr(seccomp, argument["op"].removeprefix("SCMP_CMP_"))
    return seccomp.Arg(argument["index"], comparison, argument["value"], argument.get("valueTwo", 0))


def filter_of(profile: dict[str, Any]) -> Any:
    default = action(profile["defaultAction"], profile.get("defaultErrnoRet", errno.EPERM))
    rules = seccomp.SyscallFilter(default)
    for rule in filter(applies, profile["syscalls"]):
        verdict = action(rule["action"], rule.get("errnoRet", errno.EPERM))
        for name in rule["names"]:
            if verdict != default and seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:
                rules.add_rule(verdict, name, *map(condition, rule.get("args") or []))
    return rules


if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        confinement = filter_of(json.load(file))
    os.chroot(sys.argv[2])
    os.chdir("/")
    confinement.load()
    os.execv(sys.argv[3], sys.argv[3:])
