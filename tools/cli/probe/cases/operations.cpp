// Send, Write and Read, when nothing is wrong (RFC 5040 §4 to §6).
#include "tools/cli/probe/case.hpp"

namespace weft::probe {
namespace {

using namespace std::chrono_literals;

constexpr std::byte rdmap_reserved_bits{0x30};

void greet_with(Trial& trial, Opcode opcode) {
    Peer& peer = trial.ready();
    peer.send(peer.untagged(opcode), peer.greeting(33));
    peer.expect_greeted(33);
}

void send(Trial& trial) { greet_with(trial, Opcode::send); }
void send_solicited(Trial& trial) { greet_with(trial, Opcode::send_solicited); }

// The target echoes every Send that is not of rping's size.
void expect_echo(Peer& peer, ByteView text) {
    const Bytes echo = peer.expect(Opcode::send).body;
    require(std::ranges::equal(echo, text), "a Send of {} bytes was delivered as {} other bytes", text.size(),
            echo.size());
}

void empty_send(Trial& trial) {
    Peer& peer = trial.ready();
    peer.send(peer.untagged(Opcode::send), {});
    expect_echo(peer, {});
}

void send_sizes(Trial& trial) {
    Peer& peer = trial.ready();
    for (const std::size_t size : {1U, 1500U, target::receive_size}) {
        const Bytes text = fresh_text(size);
        peer.send(peer.untagged(Opcode::send), text);
        expect_echo(peer, text);
    }
}

void sends_in_order(Trial& trial) {
    Peer& peer = trial.ready();
    const std::array texts{fresh_text(20), fresh_text(21), fresh_text(22)};
    Bytes fpdus;
    for (const Bytes& text : texts) append(fpdus, peer.frame(peer.untagged(Opcode::send), text));
    peer.link().send(fpdus);
    for (const Bytes& text : texts) expect_echo(peer, text);
}

void write_not_delivered(Trial& trial) {
    // A Write that used up a receive would move rping on, and it would send something unasked.
    Peer& peer = trial.ready();
    const Bytes text = fresh_text(16);
    peer.send(peer.memory().write_at(100), text);
    peer.expect_contents(peer.memory(), 100, text);
    peer.play_round();
}

void read_sizes(Trial& trial) {
    Peer& peer = trial.ready();
    const Bytes text = fresh_text(4000);
    peer.send(peer.memory().write_at(0), text);
    for (const std::size_t size : {1, 2, 3, 4, 1427, 3001}) {
        peer.expect_contents(peer.memory(), size % 7, std::span{text}.subspan(size % 7, size));
    }
}

void read_sink_copied(Trial& trial) {
    Peer& peer = trial.ready();
    for (const Iova sink : {Iova{0}, Iova{0xffff'ffff'0000'0003}}) {
        peer.link().send(peer.frame_read(peer.memory(), 0, 8, sink));
        const Header header = peer.expect(Opcode::read_response).header;
        require(header.stag == own_stag && header.tagged_offset == sink,
                "the Read named STag {:#x} at {:#x}, and got a {}", number(own_stag), number(sink),
                header.describe());
    }
}

void empty_read(Trial& trial) {
    Peer& peer = trial.ready();
    peer.read(peer.memory(), 0, 0);
}

void empty_read_unchecked(Trial& trial) {
    Peer& peer = trial.ready();
    peer.read(peer.memory().with_unknown_stag(), 1ULL << 62, 0);
}

void empty_read_stag_0(Trial& trial) { trial.ready().read({}, 0, 0); }

void reads_in_order(Trial& trial) {
    Peer& peer = trial.ready();
    const std::size_t depth = peer.read_depth();
    require_support(depth > 1, "the peer takes one Read at a time");
    Bytes fpdus;
    for (std::size_t i = 0; i < depth; ++i) {
        append(fpdus, peer.frame_read(peer.memory(), 0, i == 0 ? 5000 : 8, own_offset + (i << 16)));
    }
    peer.link().send(fpdus);
    for (std::size_t i = 0; i < depth; ++i) {
        const Header header = peer.expect(Opcode::read_response).header;
        require(header.tagged_offset == own_offset + (i << 16), "response {} of {} is a {}", i + 1, depth,
                header.describe());
    }
}

void read_after_write(Trial& trial) {
    Peer& peer = trial.ready();
    const Bytes text = fresh_text(512);
    Bytes fpdus = peer.frame_message(peer.memory().write_at(0), text);
    append(fpdus, peer.frame_read(peer.memory(), 0, 512));
    peer.link().send(fpdus);
    require(peer.expect(Opcode::read_response).body == text, "the Read did not see the Write before it");
}

void ord_respected(Trial& trial) {
    trial.require_revision_2();
    trial.terms.depth = 2;
    Peer& peer = trial.connect(target::Script::many_reads);
    const auto next_read = [&] { return *rdmap::ReadRequest::parse(peer.expect_greeted().body); };
    const auto answer = [&](const rdmap::ReadRequest& read) {
        peer.send(Header::for_tagged(Opcode::read_response, read.sink_stag, read.sink_offset),
                  fresh_text(32));
    };
    std::vector<rdmap::ReadRequest> reads;
    prepare([&] { reads.push_back(peer.solicit_read(32)); });
    std::size_t under_way = 1;
    while (const auto message = peer.hear(Clock::now() + 300ms)) {
        const auto read = rdmap::ReadRequest::parse(message->body);
        require(message->header.opcode == Opcode::read_request && read, "the peer sent {}",
                message->describe());
        reads.push_back(*read);
        require(++under_way <= trial.terms.depth, "the peer has {} Reads under way; our IRD is {}", under_way,
                trial.terms.depth);
    }
    // The Reads that were held back must still come.
    for (const auto& read : reads) answer(read);
    for (; under_way < target::many_reads; ++under_way) answer(next_read());
}

void control_field(Trial& trial) {
    for (const Message& message : trial.ready().play_round()) {
        const std::byte control = message.segments.front().ulpdu[1];
        require((control & rdmap_reserved_bits) == std::byte{0}, "the RDMAP control byte of a {} is {:#04x}",
                name_of(message.header.opcode), std::to_integer<unsigned>(control));
    }
}

void invalidate_field_zero(Trial& trial) {
    for (const Message& message : trial.ready().play_round()) {
        require(message.header.tagged || message.header.stag == STag{0},
                "a {} has {:#x} as its Invalidate STag", name_of(message.header.opcode),
                number(message.header.stag));
    }
}

void invalidate_field_ignored(Trial& trial) {
    Peer& peer = trial.ready();
    Header header = peer.untagged(Opcode::send);
    header.stag = peer.memory().stag;
    peer.send(header, peer.greeting());
    peer.expect_greeted();
    peer.expect_alive();
}

void rdmap_reserved_bits_set(Trial& trial) {
    Peer& peer = trial.ready();
    Bytes ulpdu = ulpdu_of(peer.untagged(Opcode::send), peer.greeting());
    ulpdu[1] |= rdmap_reserved_bits;
    peer.link().send(peer.frame(ulpdu));
    peer.expect_greeted();
}

}  // namespace

Cases operation_cases() {
    using enum Case::Need;
    return {
        {"rdmap.send", "RFC 5040 §5.3 MUST", "A Send is delivered", nothing, send},
        {"rdmap.send-solicited", "RFC 5040 §5.3 MUST", "A Send with Solicited Event is delivered", nothing,
         send_solicited},
        {"rdmap.empty-send", "RFC 5040 §5.3 MUST", "An empty Send uses up a receive", target, empty_send},
        {"rdmap.send-sizes", "RFC 5041 §5.4 MUST", "Sends of 1 byte up to the whole buffer keep their length",
         target, send_sizes},
        {"rdmap.sends-in-order", "RFC 5040 §5.3 MUST", "Sends are delivered in order", target,
         sends_in_order},
        {"rdmap.write-not-delivered", "RFC 5040 §5.1 MUST",
         "A Write is placed, and the application hears nothing", nothing, write_not_delivered},
        {"rdmap.read-sizes", "RFC 5040 §5.2.1 MUST", "Reads of odd sizes and offsets return the right bytes",
         nothing, read_sizes},
        {"rdmap.read-sink-copied", "RFC 5040 §4.4 MUST", "A response repeats the sink's STag and offset",
         nothing, read_sink_copied},
        {"rdmap.empty-read", "RFC 5040 §5.2.1 MUST", "An empty Read gets an empty response", nothing,
         empty_read},
        {"rdmap.empty-read-unchecked", "RFC 5040 §5.2.1 MUST",
         "An empty Read's STag and offset are not checked", nothing, empty_read_unchecked},
        {"rdmap.empty-read-stag-0", "RFC 5040 §5.2.1 MUST", "An empty Read may name STag 0", nothing,
         empty_read_stag_0},
        {"rdmap.reads-in-order", "RFC 5040 §5.2.2 MUST", "As many Reads as IRD allows are answered, in order",
         nothing, reads_in_order},
        {"rdmap.read-after-write", "RFC 5040 §5.5 MUST", "A Read sees a Write in the same TCP segment",
         nothing, read_after_write},
        {"rdmap.ord-respected", "RFC 5040 §6.1 MUST", "The peer has no more Reads under way than was agreed",
         target, ord_respected},
        {"rdmap.control-field", "RFC 5040 §4.1 MUST", "The peer sets none of RDMAP's reserved bits", nothing,
         control_field},
        {"rdmap.invalidate-field-zero", "RFC 5040 §4.1 MUST",
         "The peer's unused Invalidate STag fields are zero", nothing, invalidate_field_zero},
        {"rdmap.invalidate-field-ignored", "RFC 5040 §4.1 MUST", "A plain Send's Invalidate STag is ignored",
         faults, invalidate_field_ignored},
        {"rdmap.reserved-bits", "RFC 5040 §4.1 MUST", "RDMAP's reserved bits are ignored", faults,
         rdmap_reserved_bits_set},
    };
}

}  // namespace weft::probe
