"""weft's RoCE against Linux's rxe, in both roles and on both IP versions."""

from dataclasses import dataclass

import pytest

from harness import perftest
from support.capture import capture, dissect
from support.roce import UDADDY_PORT, counters, gid_index, gids, on_roce


@dataclass
class Pairing:
    weft: object
    guest: object
    weft_serves: bool
    family: str
    port: int

    @property
    def address(self):
        return getattr(self.weft if self.weft_serves else self.guest, self.family)

    @property
    def ipv4_address(self):
        """For the TCP connection over which programs exchange their GIDs."""
        return (self.weft if self.weft_serves else self.guest).address

    def gid_options(self, flag):
        """The server's and the client's."""
        table = gids(self.guest.spawn("ibv_devinfo", "-v").wait().stdout)
        theirs = table.index(getattr(self.guest, self.family))
        both = [[flag, gid_index(self.weft, getattr(self.weft, self.family))], [flag, theirs]]
        return both if self.weft_serves else both[::-1]

    def run(self, server, client):
        """Returns the output of both."""
        if self.weft_serves:
            ours = self.weft.start(*server).wait_for_listener(self.port)
            theirs = self.guest.spawn(*client)
        else:
            theirs = self.guest.serve(*server, port=self.port)
            ours = self.weft.start(*client)
        output = ours.wait().stdout + theirs.wait().stdout
        assert not [name for name in counters(ours.stderr) if name.startswith("bad_")], ours.describe()
        return output


@pytest.fixture(params=["weft-serves-ipv4", "weft-serves-ipv6", "rxe-serves-ipv4", "rxe-serves-ipv6"])
def pairing(request, rxe, port):
    family = "address6" if request.param.endswith("6") else "address"
    return Pairing(on_roce(rxe.host, log="info"), rxe.guest, request.param.startswith("weft"), family, port)


def test_rping(pairing, port):
    rping = ["rping", "-a", pairing.address, "-p", port, "-C", 10, "-S", 50_000, "-V"]
    assert "rdma-ping-9" in pairing.run([*rping, "-s"], [*rping, "-c", "-v"])


@pytest.mark.parametrize("kind, size", [("rc", 5000), ("uc", 5000), ("ud", 1000)])
def test_pingpong(pairing, port, kind, size):
    command = [f"ibv_{kind}_pingpong", "-p", port, "-s", size, "-n", 50, "-c", "-e"]
    server, client = pairing.gid_options("-g")
    output = pairing.run([*command, *server], [*command, *client, pairing.ipv4_address])
    assert output.count("50 iters in") == 2 and "invalid data" not in output


def test_udaddy(pairing):
    pairing.port = UDADDY_PORT
    output = pairing.run(["udaddy", "-b", pairing.address], ["udaddy", "-s", pairing.address])
    assert output.count("data transfers complete") == 2


@pytest.mark.parametrize("program", ["ib_send_bw", "ib_write_bw", "ib_read_bw", "ib_atomic_bw"])
def test_perftest(pairing, port, program):
    """perftest's -R knows only IPv4, so IPv6 is connected by hand."""
    command = [program, "-F", "-p", port, "-n", 50]
    server, client = (["-R"], ["-R"]) if pairing.family == "address" else pairing.gid_options("-x")
    output = pairing.run([*command, *server], [*command, *client, pairing.ipv4_address])
    assert [row["iterations"] for row in perftest.results(output)] == [50, 50]


def test_rxe_sends_four_reads_when_three_were_agreed(rxe, port):
    """The first answer is held, so that the capture shows how far rxe goes without one."""
    weft = on_roce(rxe.host, **{"log": "info", "fault.delay": 1, "fault.delay_time": "400ms"})
    pairing = Pairing(weft, rxe.guest, True, "address", port)
    command = ["ib_read_bw", "-F", "-p", port, "-n", 20, "-s", 64, "-o", 3, "-u", 20]
    server, client = pairing.gid_options("-x")
    with capture(weft, "udp port 4791") as path:
        pairing.run([*command, *server], [*command, *client, pairing.address])
    opcodes = [int(packet["infiniband.bth.opcode"][0])
               for packet in dissect(path, "infiniband", ["infiniband.bth.opcode"])]
    read_request, read_response_only = 12, 16
    assert opcodes[:5] == [read_request] * 4 + [read_response_only]


def test_a_port_that_rxe_holds_is_explained_and_another_works(rxe, port):
    guest = on_roce(rxe.guest, **{"roce.udp_port": 4791})
    rping = ["rping", "-a", guest.address, "-p", port, "-C", 2, "-V"]
    assert "held by the kernel's rxe" in guest.run(*rping, "-s", status=None).stderr
    guest.settings.update({"roce.udp_port": 4792, "log": "info"})
    server = guest.start(*rping, "-s").wait_for_output("listening on")
    assert "rdma-ping-1" in guest.run(*rping, "-c", "-v").stdout
    server.wait()
