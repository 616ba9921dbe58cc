"""iSER between tgt and libiscsi."""

import filecmp
import random

import pytest

from support.host import SYSTEM_PATH

PORT = 3260
TARGET = "iqn.2001-04.com.example:disk"
INITIATOR = "iqn.2001-04.com.example:initiator"
SIZE = 32 * 2**20 + 1536


@pytest.mark.long
def test_a_disk_image_is_written_and_read_back(cluster, build, scratch):
    image = scratch / "image"
    image.write_bytes(random.Random(1).randbytes(SIZE))
    cluster.a.spawn("truncate", "-s", SIZE, "disk").wait()

    env = {"PATH": f"{build}/unpacked/usr/sbin:{SYSTEM_PATH}", "TGT_IPC_SOCKET": f"{scratch}/control"}
    # Its TCP portal would take the port that iWARP needs.
    cluster.a.start("tgtd", "-f", "--iscsi", "portal=127.0.0.1:3261", env=env).wait_for_listener(PORT)
    # Over iSER, tgt demands a match for both the address and the name.
    for request in (f"new --mode target -T {TARGET}", f"new --mode logicalunit --lun 1 -b {scratch}/disk",
                    f"bind --mode target -I {cluster.b.address}", f"bind --mode target -Q {INITIATOR}"):
        cluster.a.spawn("tgtadm", "--lld", "iser", "--tid", 1, "--op", *request.split(), env=env).wait()

    url = f"iser://{cluster.a.address}:{PORT}/{TARGET}/1"
    cluster.b.run(cluster.program("iscsi_copy"), url, image, "copy")
    for result in ("disk", "copy"):
        assert filecmp.cmp(image, scratch / result, shallow=False)
    cluster.assert_each(1, "peer_read", at_least=SIZE)
    cluster.assert_each(1, "peer_write", at_least=SIZE)
