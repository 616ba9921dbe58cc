"""The example NFS and NVMe-oF clients against Linux's own servers, over siw and rxe in the guest."""

import hashlib
import json
import random

import pytest

IOVAS = ["0", "0xffff888012345000"]
# Eight transfers of 32 pages, and one that ends inside a page and inside an XDR word.
SIZE = 2**20 + 5001
NQN = "nqn.2014-08.org.example:disk"

# The kernel's caches are filled by hand, as rpc.mountd would: an export with fsid 0, open to any port.
NFS_SERVER = """
    if [ ! -d /var/tmp/export ]; then
        modprobe -a nfsd rpcrdma
        mount -t nfsd nfsd /proc/fs/nfsd
        mkdir /var/tmp/export
        mount -t tmpfs export /var/tmp/export
        mkdir /var/tmp/export/folder
        never=2147483647
        echo "nfsd {client} $never lab" >/proc/net/rpc/auth.unix.ip/channel
        echo "lab /var/tmp/export $never $((0x2402)) 65534 65534 0" >/proc/net/rpc/nfsd.export/channel
        printf '%s\\n' "lab 1 \\\\x00000000 $never /var/tmp/export" >/proc/net/rpc/nfsd.fh/channel
        echo '-3 +4' >/proc/fs/nfsd/versions
        echo 10 >/proc/fs/nfsd/nfsv4gracetime
        echo 'rdma 20049' >/proc/fs/nfsd/portlist
        echo 2 >/proc/fs/nfsd/threads
        until grep -q Y /proc/fs/nfsd/v4_end_grace; do sleep 0.5; done
    fi
    install -m 666 /dev/null /var/tmp/export/folder/file"""

NVME_TARGET = """
    dd if=/dev/zero of=/var/tmp/namespace bs=1M count=2 conv=notrunc
    [ ! -d /sys/kernel/config/nvmet/ports/1 ] || exit 0
    modprobe nvmet-rdma
    mount -t configfs none /sys/kernel/config
    cd /sys/kernel/config/nvmet
    mkdir subsystems/{nqn} subsystems/{nqn}/namespaces/1 ports/1
    echo 1 >subsystems/{nqn}/attr_allow_any_host
    cd subsystems/{nqn}/namespaces/1
    printf /var/tmp/namespace >device_path; echo 1 >buffered_io; echo 1 >enable
    cd /sys/kernel/config/nvmet/ports/1
    echo rdma >addr_trtype; echo ipv4 >addr_adrfam; echo {address} >addr_traddr; echo 4420 >addr_trsvcid
    ln -s /sys/kernel/config/nvmet/subsystems/{nqn} subsystems/"""


@pytest.fixture(scope="module", params=["siw", "rxe"])
def driver(request):
    return request.param


@pytest.fixture
def lab(driver, scratch, request):
    """weft has the limits of a Chelsio T3, whose page lists hold 10 pages."""
    lab = request.getfixturevalue(driver)
    lab.host.settings.update({
        "profile": "chelsio-t3",
        "stat.file": scratch / "counters.json",
        "protocol": "iwarp" if driver == "siw" else "roce",
        "mpa.revision": 2,  # For revision 1, siw tells a server that it may have no Reads.
        "mpa.settle": "500ms",  # Emulation widens the window in which siw overlooks an FPDU.
    })
    return lab


@pytest.fixture
def image(scratch, iova):
    path = scratch / "image"
    path.write_bytes(random.Random(iova).randbytes(SIZE))
    return path


def assert_stored(lab, path, image):
    stored = lab.guest.shell(f"head -c {SIZE} {path} | sha256sum").stdout.split()[0]
    assert stored == hashlib.sha256(image.read_bytes()).hexdigest()
    totals = json.loads(lab.host.settings["stat.file"].read_text())["totals"]
    assert totals["peer_read"]["bytes"] >= SIZE and totals["peer_write"]["bytes"] >= SIZE


@pytest.mark.parametrize("iova", IOVAS)
def test_nfs(lab, build, image, iova):
    lab.guest.shell(NFS_SERVER.format(client=lab.host.address))
    client = [build / "examples/nfs_rdma", lab.guest.address]
    output = lab.host.run(*client, "/folder/file", iova, image).stdout
    # Each way, 32 pages take four segments. Linux invalidates only for a request that has a single key.
    assert output == f"{SIZE} bytes are intact: depth 10, 66 registrations, 2 invalidated by the server\n"
    assert_stored(lab, "/var/tmp/export/folder/file", image)
    assert "/absent: NFS error 2 " in lab.host.run(*client, "/absent", iova, image, status=1).stderr


@pytest.mark.parametrize("iova", IOVAS)
def test_nvme(lab, build, image, iova):
    lab.guest.shell(NVME_TARGET.format(nqn=NQN, address=lab.guest.address))
    output = lab.host.run(build / "examples/nvme_rdma", lab.guest.address, NQN, iova, image).stdout
    # The queue's Connect, and 26 commands each way.
    assert output == f"{SIZE} bytes are intact: depth 10, 53 registrations, 53 invalidated by the target\n"
    assert_stored(lab, "/var/tmp/namespace", image)
