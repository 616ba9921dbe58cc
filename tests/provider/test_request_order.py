"""Connection requests reach a server in the order in which they were made, as perftest's -q assumes."""

import socket
import struct
import sys

SO_TIMESTAMPNS = 35

# Each request names itself by its IRD.
CLIENT = """
import sys
from pyverbs.cm_enums import RDMA_PS_TCP
from pyverbs.cmid import CMID, AddrInfo, CMEvent, CMEventChannel, ConnParam
from pyverbs.enums import IBV_QPT_RC
from pyverbs.qp import QPCap, QPInitAttr

def resolved():
    channel = CMEventChannel()
    client = CMID(creator=channel)
    client.resolve_addr(AddrInfo(dst="127.0.0.1", dst_service=sys.argv[1], port_space=RDMA_PS_TCP))
    CMEvent(channel).ack_cm_event()
    client.resolve_route()
    CMEvent(channel).ack_cm_event()
    client.create_qp(QPInitAttr(qp_type=IBV_QPT_RC, cap=QPCap(1, 1, 1, 1)))
    return client

first, second = resolved(), resolved()
first.connect(ConnParam(resources=1))
print("asked", flush=True)
input()
second.connect(ConnParam(resources=2))
input()
"""


def arrival_and_ird(connection):
    with connection:
        request, [(_, _, stamp)], _, _ = connection.recvmsg(24, 64)
        connection.sendall(b"MPA ID Rep Frame\x20\x01\x00\x00")  # A rejection.
    return struct.unpack("qq", stamp), request[21]


def test_a_later_request_does_not_overtake_one_that_was_refused(host, port):
    with socket.socket() as server:
        server.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        server.settimeout(60)
        server.bind(("127.0.0.1", port))
        client = host.start(sys.executable, "-c", CLIENT, port, settings={"mpa.redial": "1min"})
        client.wait_for_output("asked")
        server.listen()
        client.send_line("")
        requests = [arrival_and_ird(server.accept()[0]) for _ in range(2)]
    assert [ird for _, ird in sorted(requests)] == [1, 2]
