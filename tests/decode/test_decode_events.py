"""A trace's verbs events and made-up headers, in the format of trace/format.hpp."""

from dataclasses import replace

from decode.craft import (
    CLIENT, ETHERNET, FIN, SERVER, Talk, decode, event, findings, marked, pcap, roce, rules, run, send)


def iwarp_trace(change=lambda segment: segment):
    talk = Talk().connect().send(CLIENT, send()).send(CLIENT, send())
    request, reply, first, second = (change(segment).packet() for segment in talk.segments[2:])
    return pcap([
        marked(request), marked(reply),
        event(b"connect qp=2 local=192.0.2.1:40000 remote=192.0.2.2:5445"),
        event(b"connect qp=3 local=192.0.2.2:5445 remote=192.0.2.1:40000"),
        event(b"post-send qp=2 wr_id=0x1 op=send length=5"), marked(first, cause=5),
        event(b"completion qp=3 op=recv", cause=6), event(b"completion qp=2 op=send post=5"),
        marked(second)], ETHERNET)


def test_events_are_tied_to_their_ends_and_packets(host):
    lines = decode(host, iwarp_trace())[4:8]
    assert [tuple(map(line.get, ("type", "op", "side", "post", "packet"))) for line in lines] == [
        ("event", "post-send", "client", 5, None), ("message", "send", "client", 5, None),
        ("event", "completion", "server", None, 6), ("event", "completion", "client", 5, None)]
    assert lines[0]["details"] == {"qp": 2, "wr_id": "0x1", "op": "send", "length": 5}
    assert [line[19:] for line in run(host, iwarp_trace()).stdout.splitlines()[5:9]] == [
        "#1 client            * post-send: qp=2 wr_id=0x1 op=send length=5",
        "#1 client -> server  Send: 5 bytes, MSN 1, CRC ok [post 5]",
        "#1 server            * completion: qp=3 op=recv [packet 6]",
        "#1 client            * completion: qp=2 op=send [post 5]"]
    assert {line["type"] for line in decode(host, iwarp_trace(), "--no-events")} == {"message"}


def test_no_conclusion_is_drawn_from_made_up_headers(host):
    odd = iwarp_trace(
        lambda each: replace(each, offset=-7 * each.offset, acknowledged=9999, flags=each.flags | FIN))
    assert decode(host, odd, "-v") == decode(host, iwarp_trace(), "-v")
    assert not findings(decode(host, odd, "-v"), "error", "warning", "note")


def test_a_roce_trace_names_its_port_and_qps_and_lacks_the_ip_id(host):
    packet = roce(SERVER, 4, 0, b"data", port=999, identification=0x1234)
    lines = decode(host, pcap([
        event(b"start version=1 udp_port=999"),
        event(b"connect qp=17 local=192.0.2.1:999 remote=192.0.2.2:999 remote_qp=18"),
        event(b"connect qp=18 local=192.0.2.2:999 remote=192.0.2.1:999 remote_qp=17"),
        marked(packet[:4] + bytes(2) + packet[6:]), marked(packet.replace(b"data", b"dada"))], ETHERNET))
    assert [(line["connection"], line["side"], line["crc"]) for line in lines[1:]] == [
        (1, "A", "off"), (1, "B", "off"), (1, "B", "ok"), (1, "B", "bad")]


def test_unknown_and_hostile_events_stay_text(host):
    trace = pcap(
        [event(b"start version=2"), event(b'\x1bnew a="\xff\n a=2 qp=1 local=[ remote=[:')], ETHERNET)
    lines = decode(host, trace, "-v")
    assert rules(lines) == ["newer-trace"]
    assert (lines[-1]["op"], lines[-1]["details"]["a"]) == ("\\x1bnew", '"\\xff\\x0a')
    assert "\x1b" not in run(host, trace).stdout
