"""Chooses free ports, and tells whether one is listened on."""

import random
import re
import socket
from pathlib import Path

# Below Linux's ephemeral range, so that no outgoing connection takes a port before its server does.
_CANDIDATES = range(10_000, 32_000)
_LISTEN_STATE = "0A"

_reservations: list[socket.socket] = []
_MOST_RESERVATIONS = 200


def _is_unused(port: int) -> bool:
    family = socket.AF_INET6 if Path("/proc/net/if_inet6").exists() else socket.AF_INET
    try:
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
            with socket.socket(family, kind) as probe:
                if family == socket.AF_INET6:
                    probe.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
                probe.bind(("", port))
    except OSError:
        return False
    return True


def _reserve(port: int) -> bool:
    """An abstract socket keeps other runs on this host from choosing the same port."""
    reservation = socket.socket(socket.AF_UNIX)
    try:
        reservation.bind(f"\0weft-port-{port}")
    except OSError:
        reservation.close()
        return False
    _reservations.append(reservation)
    if len(_reservations) > _MOST_RESERVATIONS:
        _reservations.pop(0).close()
    return True


def free_port() -> int:
    """A port that is free for TCP and UDP on every address."""
    for port in random.SystemRandom().sample(_CANDIDATES, 1000):
        if _is_unused(port) and _reserve(port):
            return port
    raise OSError(f"no port from {_CANDIDATES.start} to {_CANDIDATES.stop} is free")


def _has_roce_listener(port: int, pid: int) -> bool:
    """A RoCE listener shows as a file lock: see provider/roce/services.cpp and sockets/shared_port.cpp."""
    locks = re.findall(rf"POSIX +ADVISORY +WRITE +{pid} +\S+ +(\d+)", Path("/proc/locks").read_text())
    return any(int(start) >> 60 == 1 and int(start) >> 35 & 0xFFFF == port for start in locks)


def is_listening(port: int, pid: int) -> bool:
    """Whether `pid` listens on `port` over RoCE, or a kernel TCP socket does in its network namespace."""
    if _has_roce_listener(port, pid):
        return True
    for table in ("tcp", "tcp6"):
        try:
            with open(f"/proc/{pid}/net/{table}") as rows:
                next(rows, None)
                for row in rows:
                    _, local, _, state = row.split()[:4]
                    if state != _LISTEN_STATE:
                        break  # Listeners come first.
                    if int(local.rpartition(":")[2], 16) == port:
                        return True
        except OSError:
            continue  # The process has gone, or the kernel has no IPv6.
    return False
