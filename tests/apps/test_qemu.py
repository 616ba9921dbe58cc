"""QEMU migrates a machine's memory over RDMA."""

import filecmp
import random

import pytest

from apps.cluster import Cluster

SIZE = 24 * 2**20
START = 2**20


@pytest.mark.long
def test_the_memory_arrives(network, scratch, port):
    cluster = Cluster.on(network, "auto", "auto")
    image = scratch / "image"
    image.write_bytes(random.Random(1).randbytes(SIZE))
    image.chmod(0o644)
    qemu = ["qemu-system-x86_64", "-m", 64, "-S", "-nodefaults", "-display", "none", "-monitor", "stdio"]
    where = f"rdma:{cluster.a.address}:{port}"
    target = cluster.a.start(*qemu, "-incoming", where).wait_for_listener(port)
    source = cluster.b.start(*qemu, "-device", f"loader,file={image},addr={START},force-raw=on")
    source.send_line(f"migrate {where}\ninfo migrate")
    source.wait_for_output("Migration status: completed", timeout=90)
    target.send_line(f"pmemsave {START} {SIZE} copy")
    for machine in (target, source):
        machine.send_line("quit")
        machine.wait()
    assert filecmp.cmp(image, scratch / "copy", shallow=False)
    assert cluster.counted("peer_write")[-1] >= SIZE
