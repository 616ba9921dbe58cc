"""Replays the inputs that fuzzing has found, with the guards and rules of each target."""

import re

import pytest

from fuzzing.targets import TARGETS
from support.stage import SOURCE


def test_every_target_is_listed():
    text = "".join(path.read_text() for path in (SOURCE / "tests/fuzz/targets").glob("*.cpp"))
    assert set(re.findall(r'Registration \w+\{"(\w+)"', text)) == {each.name for each in TARGETS}


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_corpus(host, target):
    inputs = target.unpack_corpus(host.scratch)
    assert inputs
    for file in inputs:
        file.chmod(0o644)
    replay = host.spawn(*target.launcher(host.weft), host.build / "tests/fuzz/replay",
                        *(file.name for file in inputs), env={"FUZZ_TARGET": target.name})
    assert replay.wait().stdout == f"{len(inputs)} inputs\n"
