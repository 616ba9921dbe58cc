"""Captures packets with tcpdump, and dissects them with tshark."""

import re
import secrets
import signal
import socket
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator, Sequence

import pytest

from harness.process import Process
from support.host import Host
from support.stage import IS_ROOT

_MARK_ETHERTYPE = 0x88B5  # IEEE 802's, for local experiments.


def _send_mark(host: Host) -> bytes:
    mark = secrets.token_bytes(46)
    with host.entered(), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as link:
        link.sendto(bytes(12) + _MARK_ETHERTYPE.to_bytes(2, "big") + mark, (host.interface, _MARK_ETHERTYPE))
    return mark


@contextmanager
def capture(host: Host, capture_filter: str) -> Iterator[Path]:
    """Captures on the host's interface. The file is complete once the block ends."""
    if not IS_ROOT:
        pytest.skip("a live capture needs root")
    path = host.scratch / f"{secrets.token_hex(4)}.pcap"
    # In immediate mode each packet would take a slot of the full snap length, and a burst would overflow.
    tcpdump = host.spawn(
        "tcpdump", "-i", host.interface, "-n", "-U", "-B", 65536, "-Z", "root", "-w", path,
        f"({capture_filter}) or ether proto {_MARK_ETHERTYPE}", user=0)
    tcpdump.wait_for_output("listening on")
    yield path
    # Once a frame that was sent last is in the file, so is everything before it.
    mark = _send_mark(host)
    tcpdump.wait_until(lambda: mark in path.read_bytes(), "the capture's last frame")
    tcpdump.send_signal(signal.SIGINT)
    assert "\n0 packets dropped by kernel" in tcpdump.wait().stderr, tcpdump.describe()


def tshark(path: Path, *options: str) -> str:
    # A test's random port may be one that tshark gives to another protocol. Heuristics go by content.
    by_content = ["-o", "tcp.try_heuristic_first:TRUE", "-o", "tcp.reassemble_out_of_order:TRUE"]
    return Process(["tshark", "-n", "-r", path, *by_content, *options]).wait().stdout


def dissect(
    path: Path, display_filter: str, fields: Sequence[str], *options: str
) -> list[dict[str, list[str]]]:
    """For each packet that matches, the values of each field: a packet can hold several FPDUs."""
    output = tshark(path, "-Y", display_filter, "-T", "fields", *(f"-e{field}" for field in fields), *options)
    # From release 4.2 on, tshark spells flags out.
    output = re.sub(r"\bTrue\b", "1", re.sub(r"\bFalse\b", "0", output))
    return [
        {field: cell.split(",") if cell else [] for field, cell in zip(fields, line.split("\t"))}
        for line in output.splitlines()
    ]
