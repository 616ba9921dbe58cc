"""Ceph's async+rdma messenger, between a monitor and a client."""

import signal
import uuid

import pytest

from apps.cluster import Cluster

VALUES = 20
SIZE = 60_000
CONFIG = """
[global]
fsid = {fsid}
mon_host = [v2:{address}:3300]
auth_cluster_required = none
auth_service_required = none
auth_client_required = none
ms_type = async+rdma
ms_async_rdma_receive_buffers = 2048
ms_async_rdma_receive_queue_len = 512
ms_async_rdma_send_buffers = 256
run_dir = {scratch}
log_file = {scratch}/$name.log
mon_cluster_log_file = {scratch}/cluster.log
mon_data = {scratch}/monitor
mon_data_avail_crit = 0
erasure_code_dir = {plugins}
"""
CLIENT = f"""
import json, random, rados
with rados.Rados(conffile="ceph.conf") as cluster:
    def ask(verb, key, data=b""):
        command = json.dumps({{"prefix": "config-key " + verb, "key": key}})
        status, answer, why = cluster.mon_command(command, data)
        assert status == 0, why
        return answer
    values = {{f"key{{n}}": random.Random(n).randbytes({SIZE}) for n in range({VALUES})}}
    for key, value in values.items():
        ask("set", key, value)
    print(sum(ask("get", key) == value for key, value in values.items()), "values came back")
"""


@pytest.mark.long
def test_values_are_stored_and_read_back(network, build, scratch):
    cluster = Cluster.on(network, "auto", "auto")
    tools = build / "unpacked/usr/bin"
    fsid = uuid.uuid4()
    (scratch / "ceph.conf").write_text(CONFIG.format(
        fsid=fsid, address=cluster.a.address, scratch=scratch,
        plugins=next((build / "unpacked/usr/lib").glob("*/ceph/erasure-code"))))
    (scratch / "ceph.conf").chmod(0o644)
    cluster.a.spawn(tools / "monmaptool", "--create", "--fsid", fsid,
                    "--addv", "a", f"[v2:{cluster.a.address}:3300]", "map").wait()
    ceph_mon = [tools / "ceph-mon", "-c", "ceph.conf", "-i", "a"]
    cluster.a.spawn(*ceph_mon, "--mkfs", "--monmap", "map").wait()

    monitor = cluster.a.start(*ceph_mon, "-f").wait_for_listener(3300)
    client = cluster.b.run("/usr/bin/python3", "-c", CLIENT, timeout=90)
    assert client.stdout == f"{VALUES} values came back\n"
    monitor.send_signal(signal.SIGTERM)
    monitor.wait()
    cluster.assert_each(2, "receive", at_least=VALUES * SIZE)
