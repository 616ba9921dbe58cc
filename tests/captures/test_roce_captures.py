"""weft's ICRC on RoCEv2 packets that two Huawei cards exchanged, in CAPTURES_DIR."""

import os
from pathlib import Path


def test_every_icrc_of_the_cards_is_reproduced(host):
    found = sorted(Path(os.environ["CAPTURES_DIR"]).rglob("rocev2-huawei-send.pcap"))
    assert found, f"rocev2-huawei-send.pcap is not under {os.environ['CAPTURES_DIR']}"
    copy = host.scratch / "capture.pcap"
    copy.write_bytes(found[0].read_bytes())
    copy.chmod(0o644)
    checker = host.spawn(host.build / "tests/roce/check_icrc", copy)
    assert checker.wait().stdout == "105 packets, 105 reproduced\n"
