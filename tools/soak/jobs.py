"""The soak's jobs. Each returns its figures in a line, or raises AssertionError."""

import json
import random
import signal
import time
from collections import Counter
from dataclasses import dataclass

from harness.process import TIME_LIMIT
from soak.places import Node, Place, Report

KIB = 1024
ENDLESS = 10**15
# What is kept of closed connections, in bytes each and in number: RoCE's answers to repeats, and TIME-WAIT.
REMEMBERED = {"iwarp": (0, 0), "roce": (800, 4096), "dpdk-iwarp": (700, 32768), "dpdk-roce": (800, 4096)}
HEAP_SLACK = 256 * KIB
# Shorter than the defaults, so that a thousand runs take minutes.
IMPATIENT = {"roce.keepalive": "2s", "roce.setup_timeout": "2s", "mpa.setup_timeout": "2s",
             "dpdk.timeout": "2s", "mpa.redial": "0ms"}
LONGEST_ENDING = 60


@dataclass
class Options:
    scale: float
    seed: int
    pause_us: int

    def scaled(self, full: int, least: int) -> int:
        return max(round(full * self.scale), least)


def demand(condition: bool, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)


def at_rest(node: Node, idle: Report) -> Report:
    """A closed connection keeps its socket until the peer has closed too."""
    node.ask("settle")
    node.process.wait_until(
        lambda: node.ask("report")["descriptors"] <= idle["descriptors"], "closing its sockets")
    return node.ask("report")


def start_pair(place: Place, size: int) -> tuple[Node, Node, list[Report]]:
    """Also returns each side's report from when it has its threads and descriptors, but no connection."""
    server, client = Node(place, True, size), Node(place, False, size)
    server.ask("listen")
    opened = client.ask("open", 1)
    demand(opened["established"] == 1, "the first connection failed")
    accepted = server.ask("report")
    for report in opened, accepted:
        report["descriptors"] -= place.name in ("iwarp", "memory-iwarp")
        report["descriptors"] += 2 * (place.path == "memory")  # The pipes stay, and may have yet to open.
    demand(client.paths() == {place.path}, f"the connection did not take the {place.path}")
    client.tell("disconnect")
    idle_client, idle_server = at_rest(client, opened), at_rest(server, accepted)
    if place.path == "memory":
        idle_client["descriptors"] = opened["descriptors"]
        idle_server["descriptors"] = accepted["descriptors"]
    return server, client, [idle_server, idle_client]


def cycles(place: Place, options: Options) -> str:
    total = options.scaled(100_000, 100)
    server, client, idle = start_pair(place, 16 * KIB)
    began = time.monotonic()
    samples = []
    for _ in range(10):
        client.ask("cycle", total // 10, timeout=10 * TIME_LIMIT)
        samples.append([at_rest(node, report) for node, report in zip((server, client), idle)])
    seconds = time.monotonic() - began

    each, most = REMEMBERED[place.name.removeprefix("memory-")]
    growth = []
    for first, last in zip(samples[0], samples[-1]):
        demand(last["broken"] == 0 and last["rounds"] == total // 10 * 10, f"cycles were lost: {last}")
        demand(last["threads"] == first["threads"], f"threads were added: {first}, {last}")
        allowed = HEAP_SLACK + each * (min(last["ended"], most) - min(first["ended"], most))
        demand(last["heap"] - first["heap"] <= allowed, f"the heap grew: {first}, {last}")
        growth.append(f"{first['descriptors']}/{last['descriptors']} descriptors, {last['threads']} threads, "
                      f"heap {first['heap'] // KIB}/{last['heap'] // KIB} KiB, "
                      f"resident {first['resident'] // KIB}/{last['resident'] // KIB} KiB")
    cpu = [sum(side["cpu"] for side in sample) for sample in samples]
    return (f"{total} in {seconds:.0f} s; after a tenth/at the end: server {growth[0]}; client {growth[1]}; "
            f"processor time of the second/last tenth {cpu[1] - cpu[0]:.2f}/{cpu[-1] - cpu[-2]:.2f} s")


def cost_of_crowd(place: Place, count: int) -> tuple[list[float], float]:
    """For one connection, both ends together: seconds to open, move and close, and resident bytes."""
    server, client, idle = start_pair(place, 4 * KIB)
    samples = [idle]
    for order in (("open", count), ("move", 4)):
        done = client.ask(*order, timeout=10 * TIME_LIMIT)
        samples.append([server.ask("report"), done])
    for side in samples[-1]:
        demand(side["unsettled"] == count and side["rounds"] == 4 * count, f"not all moved data: {side}")
    client.tell("disconnect")
    samples.append([at_rest(client, idle[1]), at_rest(server, idle[0])])
    for node in (client, server):
        node.process.wait()
    cpu = [sum(side["cpu"] for side in sample) for sample in samples]
    resident = [sum(side["resident"] for side in sample) for sample in samples]
    phases = [(after - before) / count for before, after in zip(cpu, cpu[1:])]
    return phases, (resident[2] - resident[0]) / count


def crowd(place: Place, options: Options) -> str:
    large = options.scaled(10_000, 100)
    costs = {count: cost_of_crowd(place, count) for count in (large // 10, large)}
    line = "; ".join(
        f"{count} at once: {'/'.join(f'{phase * 1e6:.0f}' for phase in phases)} us to open/move/close "
        f"and {resident / KIB:.1f} KiB each" for count, (phases, resident) in costs.items())
    # Small crowds show only noise. A cost that grew with the square would give 10.
    ratio = sum(costs[large][0]) / sum(costs[large // 10][0])
    demand(options.scale < 0.5 or ratio < 2.5, f"a connection costs {ratio:.1f} times as much: {line}")
    return line


def strike(victim: Node, fate: str, chance: random.Random) -> None:
    """Being stopped is no reason to end a connection, as a debugger needs, so something else follows it."""
    if fate == "stopped":
        victim.process.send_signal(signal.SIGSTOP)
        time.sleep(chance.uniform(0, 0.05))
        fate = chance.choice(["killed", "disconnect"])
        if fate != "killed":
            victim.process.send_signal(signal.SIGCONT)
    if fate == "killed":
        victim.process.kill()
    else:
        victim.tell(fate)


def fates(place: Place, options: Options) -> str:
    runs = options.scaled(1000, 8)
    chance = random.Random(options.seed)
    nodes: dict[bool, Node] = {}
    met: Counter[str] = Counter()
    waits = []
    for run in range(runs):
        fate, strikes_server = ["killed", "stopped", "disconnect", "destroy"][run % 4], run % 8 < 4
        for is_server in (True, False):
            if is_server not in nodes or nodes[is_server].process.status is not None:
                nodes[is_server] = Node(place, is_server, 512 * KIB, IMPATIENT)
        before = {True: nodes[True].ask("listen", 1), False: nodes[False].ask("report")}
        nodes[False].tell("dial", chance.choice([0, ENDLESS, ENDLESS]))
        time.sleep(10 ** chance.uniform(-4.5, -1.3))
        struck_at = time.monotonic()
        strike(nodes[strikes_server], fate, chance)
        after = {is_server: nodes[is_server].ask("settle", timeout=LONGEST_ENDING)
                 for is_server in (False, True) if nodes[is_server].process.status is None}
        was, survivor = before[not strikes_server], after[not strikes_server]
        demand(not strikes_server or survivor["ended"] == was["ended"] + 1, f"run {run}: {was}, {survivor}")
        if survivor["ended"] != was["ended"]:
            waits.append(survivor["ended_at"] - struck_at)
        met["moving" if survivor["rounds"] != was["rounds"] else
            "idle" if survivor["established"] != was["established"] else "setting up"] += 1
    for node in nodes.values():
        node.process.kill()
    server, client, _ = start_pair(place, KIB)
    demand(client.ask("cycle", 1)["rounds"] == 1, "the port could not be used again")
    waits.sort()
    return (f"{runs} runs ({', '.join(f'{count} {state}' for state, count in sorted(met.items()))}); "
            f"the survivor was told after {waits[len(waits) // 2] * 1e3:.1f} ms at the median, "
            f"and {waits[-1]:.2f} s at most")


def mix(place: Place, command: list[object], seconds: float, options: Options) -> str:
    where = [place.address, place.port, seconds, options.pause_us]
    server = place.start(True, *command, "server", *where).wait_for_output("listening")
    client = place.start(False, *command, "client", *where)
    for process in (client, server):
        process.wait_for_output("}\n", timeout=seconds + TIME_LIMIT)
    total: Counter[str] = Counter()
    for process in (client, server):
        total.update(json.loads(process.wait().stdout.splitlines()[-1]))
    return (f"{seconds:g} s: {total['requests']} requests, {total['bytes'] / KIB**3:.1f} GiB, "
            f"{total['resizes']} resizes, {total['registrations']} registrations, no wrong byte")


def mixed(place: Place, options: Options) -> str:
    return mix(place, [place.build / "tools/soak/soak_mixed"], options.scaled(900, 1), options)


def races(place: Place, options: Options) -> str:
    """ThreadSanitizer needs the usual memory layout, and ends a program that it finds fault with."""
    directory = place.build / "tests/sanitized"
    command: list[object] = [
        "env", f"RDMAV_DRIVERS={directory}/libweft-tsan", "TSAN_OPTIONS=halt_on_error=1",
        "setarch", "--addr-no-randomize"]
    mixing = mix(place, [*command, directory / "soak_mixed_tsan"], options.scaled(60, 2), options)
    rounds = options.scaled(2000, 40)
    churn = place.start(True, *command, directory / "soak_churn_tsan", place.address, rounds)
    return f"{mixing}; {churn.wait(timeout=10 * TIME_LIMIT).stdout.strip()}; no race"


JOBS = {job.__name__: job for job in (cycles, crowd, fates, mixed, races)}
