// DDP's headers, segmentation and placement, when nothing is wrong (RFC 5041 §4 and §5).
#include <algorithm>
#include <map>

#include "tools/cli/probe/case.hpp"

namespace weft::probe {
namespace {

constexpr std::byte ddp_reserved_bits{0x3c};

void expect_no_reserved_bits(const Message& message) {
    for (const Segment& segment : message.segments) {
        require((segment.ulpdu[0] & ddp_reserved_bits) == std::byte{0},
                "the DDP control byte of a {} is {:#04x}", name_of(message.header.opcode),
                std::to_integer<unsigned>(segment.ulpdu[0]));
    }
}

void tagged_header(Trial& trial) {
    Peer& peer = trial.ready();
    expect_no_reserved_bits(peer.read(peer.memory(), 0, 16));
}

void untagged_header(Trial& trial) {
    for (const Message& message : trial.ready().play_round()) {
        if (message.header.tagged) continue;
        expect_no_reserved_bits(message);
        require(message.header.message_offset == 0, "the peer began a message with a {}",
                message.header.describe());
    }
}

void msn_sequence(Trial& trial) {
    Peer& peer = trial.dial();
    prepare([&] { peer.set_up(); });
    std::map<rdmap::Queue, std::uint32_t> counts;
    if (!peer.initiates()) {
        prepare([&] { peer.meet(); });
        counts[rdmap::Queue::send] = peer.agreed_rtr() == mpa::Rtr::send ? 2 : 1;
    }
    for (int round = 0; round < 3; ++round) {
        for (const Message& message : peer.play_round()) {
            if (message.header.tagged) continue;
            const std::uint32_t due = ++counts[message.header.queue];
            require(message.header.msn == rdmap::Msn{due}, "MSN {} was due, but the peer sent a {}", due,
                    message.header.describe());
        }
    }
}

void expect_sound_segments(const Message& message) {
    std::uint64_t due = number(own_offset);
    std::multimap<std::uint64_t, std::size_t> sizes;
    for (const Segment& segment : message.segments) {
        require(segment.header.stag == own_stag && segment.header.opcode == message.header.opcode,
                "one segment is a {}", segment.header.describe());
        sizes.emplace(segment.offset(), segment.payload().size());
    }
    for (const auto& [offset, size] : sizes) {
        require(offset == due, "a segment is at offset {:#x}, where {:#x} was due", offset, due);
        due += size;
    }
}

void response_segments(Trial& trial) {
    Peer& peer = trial.ready();
    expect_sound_segments(peer.read(peer.memory(), 0, rping_size));
}

void write_segments(Trial& trial) {
    Peer& peer = trial.ready();
    expect_sound_segments(peer.finish_round(peer.solicit_read(rping_size)).front());
}

void segments_in_order(Trial& trial) {
    Peer& peer = trial.ready();
    const std::vector<Segment> segments = peer.read(peer.memory(), 0, rping_size).segments;
    require(std::ranges::is_sorted(segments, {}, &Segment::offset), "the segments are out of order");
}

void send_in_segments(Trial& trial) {
    Peer& peer = trial.ready();
    peer.send(peer.untagged(Opcode::send), peer.greeting(), 1);
    peer.expect_greeted();
}

void write_in_segments(Trial& trial) {
    Peer& peer = trial.ready();
    for (const std::size_t piece : {1, 7, 129}) {
        const Bytes text = fresh_text(300);
        peer.send(peer.memory().write_at(3), text, piece);
        peer.expect_contents(peer.memory(), 3, text);
    }
}

void response_in_segments(Trial& trial) {
    Peer& peer = trial.ready();
    peer.finish_round(peer.solicit_read(300), 7);
}

void request_in_segments(Trial& trial) {
    Peer& peer = trial.ready();
    const rdmap::ReadRequest read{own_stag, own_offset, 8, peer.memory().stag, peer.memory().base};
    peer.send(peer.untagged(Opcode::read_request), read.emit(), 16);
    require(peer.expect(Opcode::read_response).body.size() == read.length,
            "the response has the wrong length");
}

void write_out_of_order(Trial& trial) {
    Peer& peer = trial.ready();
    const Bytes text = fresh_text(48);
    for (const std::size_t at : {16, 0, 32}) {
        Header header = peer.memory().write_at(at);
        header.last = at == 32;
        peer.link().send(peer.frame(header, std::span{text}.subspan(at, 16)));
    }
    peer.expect_contents(peer.memory(), 0, text);
}

void whole_buffer(Trial& trial) {
    Peer& peer = trial.ready();
    const Bytes text = fresh_text(rping_size);
    peer.send(peer.memory().write_at(0), text);
    peer.expect_contents(peer.memory(), 0, text);
}

void empty_write(Trial& trial) {
    Peer& peer = trial.ready();
    peer.send(peer.memory().write_at(0), {});
    peer.expect_alive();
}

void empty_write_unchecked(Trial& trial) {
    Peer& peer = trial.ready();
    peer.send(peer.memory().with_unknown_stag().write_at(1ULL << 62), {});
    peer.expect_alive();
}

void empty_write_stag_0(Trial& trial) {
    Peer& peer = trial.ready();
    peer.send(Region{}.write_at(0), {});
    peer.expect_alive();
}

void ddp_reserved_bits_set(Trial& trial) {
    Peer& peer = trial.ready();
    const Bytes text = fresh_text(16);
    Bytes ulpdu = ulpdu_of(peer.memory().write_at(0), text);
    ulpdu[0] |= ddp_reserved_bits;
    peer.link().send(peer.frame(ulpdu));
    peer.expect_contents(peer.memory(), 0, text);
}

}  // namespace

Cases placement_cases() {
    using enum Case::Need;
    return {
        {"ddp.tagged-header", "RFC 5041 §4.1 MUST", "The peer's tagged headers have no reserved bit set",
         nothing, tagged_header},
        {"ddp.untagged-header", "RFC 5041 §4.3 MUST",
         "The peer's untagged messages begin at offset 0, with no reserved bit set", nothing,
         untagged_header},
        {"ddp.msn-sequence", "RFC 5041 §4.3 MUST", "Each queue counts its messages from 1", nothing,
         msn_sequence},
        {"ddp.response-segments", "RFC 5041 §5.2 MUST", "The segments of a long Read Response fit together",
         nothing, response_segments},
        {"ddp.write-segments", "RFC 5041 §5.2 MUST", "The segments of a long Write fit together", responder,
         write_segments},
        {"ddp.segments-in-order", "RFC 5041 §5.3 SHOULD",
         "The peer sends segments in the order of their offsets", nothing, segments_in_order},
        {"ddp.send-in-segments", "RFC 5041 §5.2 MUST", "A Send may come in segments of one byte", nothing,
         send_in_segments},
        {"ddp.write-in-segments", "RFC 5041 §5.2 MUST", "A Write may come in segments of 1, 7 or 129 bytes",
         nothing, write_in_segments},
        {"ddp.response-in-segments", "RFC 5041 §5.2 MUST", "A Read Response may come in segments of 7 bytes",
         responder, response_in_segments},
        {"ddp.request-in-segments", "RFC 5041 §5.2 MUST", "A Read Request may come in two segments", nothing,
         request_in_segments},
        {"ddp.whole-buffer", "RFC 5041 §5.2 MUST",
         "A Write may fill a buffer from its first byte to its last", nothing, whole_buffer},
        {"ddp.empty-write", "RFC 5041 §5.2 MUST", "A Write may be empty", nothing, empty_write},
        {"ddp.empty-write-unchecked", "RFC 5041 §5.2 MUST",
         "An empty Write's STag and offset are not checked", nothing, empty_write_unchecked},
        {"ddp.empty-write-stag-0", "RFC 5041 §5.2 MUST", "An empty Write may name STag 0", nothing,
         empty_write_stag_0},
        {"ddp.write-out-of-order", "RFC 5041 §5.2 MUST",
         "Segments are placed where they say, in whatever order", faults, write_out_of_order},
        {"ddp.reserved-bits", "RFC 5041 §4.1 MUST", "DDP's reserved bits are not checked", faults,
         ddp_reserved_bits_set},
    };
}

}  // namespace weft::probe
