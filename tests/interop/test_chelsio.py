"""weft against scripted Chelsio cards: one test for each of their quirks."""

import socket
from dataclasses import replace

import pytest

from interop.breaches import choking
from interop.card import MSS, T3, T6, Card
from interop.probing import start_target
from interop.proxy import Breach, Proxy
from interop.wire import READ_REQUEST, RTR_WRITE, Op

SIZE = 40_000


def start_server(host, port, **settings):
    settings = {f"mpa.{key}": value for key, value in settings.items()}
    server = host.start("rping", "-s", "-a", "127.0.0.1", "-p", port, "-S", SIZE, settings=settings)
    return server.wait_for_listener(port)


def serve_weft(host, card, **settings):
    """weft's rping connects to the card, and checks what it gets back."""
    with card.listen() as listener:
        client = host.start(
            "rping", "-c", "-a", "127.0.0.1", "-p", listener.getsockname()[1], "-S", SIZE, "-C", 2, "-V",
            settings={f"mpa.{key}": value for key, value in settings.items()})
        card.accept(listener)
    card.pong()
    card.pong()
    card.expect_fin()
    assert "mismatch" not in client.wait().stderr


MODELS = {
    "T3": T3,
    "T3 with peer2peer": replace(T3, peer2peer=True),
    "T6": T6,
    "T6 without peer2peer": replace(T6, peer2peer=False),
    "T6 with p2p_type=0": replace(T6, p2p_type=RTR_WRITE),
    "T6 with markers_enabled": replace(T6, markers_enabled=True),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_card_connects_to_weft(host, port, name):
    start_server(host, port)
    with Card(MODELS[name]) as card:
        card.connect(port)
        card.ping(SIZE)
        card.ping(33)
    assert card.revisions_tried == [card.model.mpa_rev]
    assert any(segment.markers for segment in card.heard) == card.model.markers_enabled


@pytest.mark.parametrize("name, revisions", [("T3", [2, 1]), ("T6", [2]), ("T6 with markers_enabled", [2])])
def test_weft_connects_to_a_card_with_its_defaults(host, name, revisions):
    with Card(MODELS[name]) as card:
        serve_weft(host, card)
    assert card.revisions_tried == revisions


def test_weft_can_send_the_rtr_that_revision_1_does_not_negotiate(host):
    with Card(MODELS["T3 with peer2peer"]) as card:
        serve_weft(host, card, rtr_in_revision_1=True)
    assert card.heard[0].opcode == Op.READ


def test_weft_refuses_revision_2_with_the_reset_that_makes_a_card_fall_back(host, port):
    start_server(host, port, revision=1)
    with Card(T6) as card:
        card.connect(port)
        card.ping(64)
    assert card.revisions_tried == [2, 1]


def test_the_stags_of_a_cards_empty_messages_are_not_checked(host, port):
    start_server(host, port)
    with Card(T6) as card:
        card.connect(port)
        card.read_nothing(stag=2)
        card.send(Op.WRITE, stag=2, offset=1)
        card.ping(64)


def test_an_applications_empty_messages_never_name_stag_0(host, port):
    empty = []

    def names_stag_0(segment, _):
        if segment.opcode == Op.READ and READ_REQUEST.unpack(segment.payload)[2] == 0:
            empty.append(segment.opcode)
            return 0 in READ_REQUEST.unpack(segment.payload)[::3]
        if segment.opcode == Op.WRITE and not segment.payload:
            empty.append(segment.opcode)
            return segment.stag == 0
        return False

    start_target(host, port)
    with Proxy(port, Breach(hears=choking(names_stag_0))) as proxy:
        host.run(host.build / "tests/interop/compare", "127.0.0.1", proxy.port, 0)
    assert empty == [Op.READ, Op.READ, Op.WRITE]  # The first is the ready-to-receive message.


@pytest.mark.parametrize("max_fpdu, least, most", [(0, MSS - 16, MSS), (16_384, 16_384, 16_384)])
def test_fpdus_fit_the_mss_unless_the_user_allows_more(host, max_fpdu, least, most):
    with Card(replace(T6, largest_fpdu=most)) as card:
        serve_weft(host, card, **({"max_fpdu": max_fpdu} if max_fpdu else {}))
    assert least <= max(len(bytes(segment)) for segment in card.heard) <= most


@pytest.mark.parametrize("code, words", [
    ((0, 0, 0), "local catastrophic error (0/0/0x00"),
    ((2, 3, 6), "insufficient IRD (2/3/0x06"),
    ((2, 3, 7), "no matching ready-to-receive type (2/3/0x07")])
def test_a_cards_terminate_is_explained(host, port, code, words):
    server = start_server(host, port)
    with Card(T6) as card:
        card.connect(port)
        card.terminate(*code)
        card.expect_fin()
    server.wait_for_output(words)


def test_weft_outlives_the_reset_with_which_a_card_answers_a_terminate(host, port):
    target = start_target(host, port)
    with Card(T6) as card:
        card.connect(port)
        card.send(Op.WRITE, b"stray", stag=0xBAD)
        assert card.expect(Op.TERMINATE)[:2] == b"\x11\x00"
        card.stream.reset()
    with Card(T6) as card:
        card.connect(port)
        card.ping(64)
    assert target.stderr.count("invalid STag") == 1


def test_weft_answers_a_fin_with_its_own(host, port):
    start_server(host, port)
    with Card(T6) as card:
        card.connect(port)
        card.ping(64)
        card.stream.socket.shutdown(socket.SHUT_WR)
        card.expect_fin()
