// FPDUs: CRCs, padding, markers, and their place in the TCP stream (RFC 5044 §4 to §8).
#include <algorithm>

#include "tools/cli/probe/case.hpp"

namespace weft::probe {
namespace {

void write_and_compare(Peer& peer, std::size_t size) {
    const Bytes text = fresh_text(size);
    peer.send(peer.memory().write_at(0), text);
    peer.expect_contents(peer.memory(), 0, text);
}

// Some cases find a byte of an FPDU by its position, which markers would move.
Peer& ready_without_markers(Trial& trial) {
    Peer& peer = trial.ready();
    require_support(!peer.outbound_framing().markers, "the case needs a peer that asks for no markers");
    return peer;
}

void crc_generated(Trial& trial) {
    trial.terms.crc = true;
    Peer& peer = trial.dial();
    peer.set_up();
    peer.meet();
    for (const std::size_t size : {1, 2, 3, 4, 5000}) write_and_compare(peer, size);
}

void crc_off(Trial& trial) {
    trial.terms.crc = false;
    Peer& peer = trial.ready();
    require_support(!peer.outbound_framing().crc, "the peer asks for CRCs");
    const Bytes text = fresh_text(16);
    Bytes fpdu = peer.frame(peer.memory().write_at(0), text);
    store_be<std::uint32_t>(fpdu, fpdu.size() - mpa::crc_size, 0xdead'beef);
    peer.link().send(fpdu);
    peer.expect_contents(peer.memory(), 0, text);
}

void pad_sent(Trial& trial) {
    Peer& peer = trial.ready();
    for (const std::uint32_t size : {1, 2, 3}) {
        for (const Segment& segment : peer.read(peer.memory(), 0, size).segments) {
            const ByteView pad = std::span{segment.fpdu}.subspan(mpa::length_size + segment.ulpdu.size(),
                                                                 mpa::pad_size(segment.ulpdu.size()));
            require(std::ranges::count(pad, std::byte{0}) == std::ssize(pad),
                    "the pad after {} bytes of payload is not zero", size);
        }
    }
}

void pad_received(Trial& trial) {
    Peer& peer = trial.ready();
    for (const std::size_t size : {1, 2, 3}) {
        // The bytes that follow show whether the pad was placed.
        Bytes expected = fresh_text(8);
        const Bytes text = fresh_text(8);
        peer.send(peer.memory().write_at(0), expected);
        peer.send(peer.memory().write_at(0), std::span{text}.first(size));
        copy_bytes(expected, std::span{text}.first(size));
        peer.expect_contents(peer.memory(), 0, expected);
    }
}

void pad_ignored(Trial& trial) {
    Peer& peer = ready_without_markers(trial);
    const Bytes text = fresh_text(5);
    Bytes fpdu = peer.frame(peer.memory().write_at(0), text);
    std::fill_n(fpdu.end() - mpa::crc_size - 3, 3, std::byte{0xff});
    Session::reseal(fpdu);
    peer.link().send(fpdu);
    peer.expect_contents(peer.memory(), 0, text);
}

// Frames Writes of 21 bytes that together hold `text`.
Bytes small_writes(Peer& peer, ByteView text) {
    Bytes fpdus;
    for (std::size_t at = 0; at < text.size(); at += 21) {
        append(fpdus, peer.frame(peer.memory().write_at(at), text.subspan(at, 21)));
    }
    return fpdus;
}

void send_cut(Trial& trial, std::size_t writes, std::size_t piece) {
    Peer& peer = trial.ready();
    const Bytes text = fresh_text(21 * writes);
    peer.link().trickle(small_writes(peer, text), piece);
    peer.expect_contents(peer.memory(), 0, text);
}

void fpdu_in_pieces(Trial& trial) { send_cut(trial, 1, 1); }
void fpdus_packed(Trial& trial) { send_cut(trial, 20, 1000); }
// 57 and an FPDU's 44 bytes have no common factor, so the cuts fall on every byte of an FPDU in turn.
void fpdus_unaligned(Trial& trial) { send_cut(trial, 57, 57); }

void fpdu_within_mss(Trial& trial) {
    trial.terms.mss = 1000;
    Peer& peer = trial.ready();
    for (const Segment& segment : peer.read(peer.memory(), 0, 8000).segments) {
        require(std::ssize(segment.fpdu) <= trial.terms.mss,
                "the peer sent an FPDU of {} bytes; our MSS is {}", segment.fpdu.size(), trial.terms.mss);
    }
}

void markers_sent(Trial& trial) {
    trial.terms.markers = true;
    Peer& peer = trial.dial();
    peer.set_up();
    peer.meet();
    for (const std::size_t size : {1, 490, 5000}) write_and_compare(peer, size);
}

Peer& ready_with_markers(Trial& trial) {
    Peer& peer = trial.ready();
    require_support(peer.outbound_framing().markers, "the peer does not ask for markers");
    return peer;
}

void markers_received(Trial& trial) {
    Peer& peer = ready_with_markers(trial);
    // Markers fall in headers, payloads and between FPDUs as the sizes go by.
    const Bytes text = fresh_text(21 * 128);
    peer.link().send(small_writes(peer, text));
    peer.expect_contents(peer.memory(), 0, text);
    write_and_compare(peer, 5000);
}

void bad_marker(Trial& trial) {
    Peer& peer = ready_with_markers(trial);
    // In a payload of ones, a marker is where a word begins with two zero bytes.
    Bytes fpdu = peer.frame(peer.memory().write_at(0), Bytes(1000, std::byte{0xff}));
    for (std::size_t at = 24; at + 2 * mpa::marker_size <= fpdu.size(); at += mpa::marker_size) {
        if (load_be<std::uint16_t>(fpdu, at) == 0) fpdu[at + 3] ^= std::byte{0x10};
    }
    Session::reseal(fpdu);
    peer.link().send(fpdu);
    peer.expect_terminate({Fault::bad_marker});
}

Peer& ready_with_crc(Trial& trial) {
    trial.terms.crc = true;
    return trial.ready();
}

void send_with_bad_crc(Peer& peer, const Header& header, ByteView payload) {
    Bytes fpdu = peer.frame(header, payload);
    fpdu.back() ^= std::byte{1};
    peer.link().send(fpdu);
}

void bad_crc(Trial& trial) {
    Peer& peer = ready_with_crc(trial);
    send_with_bad_crc(peer, peer.untagged(Opcode::send), peer.greeting());
    // §8 also lets a receiver drop the TCP segment in silence.
    peer.hear_objection();
}

void bad_crc_terminate(Trial& trial) {
    Peer& peer = ready_with_crc(trial);
    send_with_bad_crc(peer, peer.memory().write_at(0), fresh_text(16));
    peer.expect_terminate({Fault::bad_crc});
}

void bad_crc_not_placed(Trial& trial) {
    Peer& peer = ready_with_crc(trial);
    const Bytes text = fresh_text(64);
    prepare([&] {
        peer.send(peer.memory().write_at(1000), text);
        peer.expect_contents(peer.memory(), 1000, text);
    });
    send_with_bad_crc(peer, peer.memory().write_at(1000), fresh_text(64));
    peer.hear();
    // The target's memory outlives a connection.
    Peer& again = trial.ready();
    require(again.read(again.memory(), 1000, 64).body == text,
            "the payload of an FPDU with a bad CRC was placed");
}

}  // namespace

Cases framing_cases() {
    using enum Case::Need;
    return {
        {"mpa.crc-generated", "RFC 5044 §4.4 MUST", "When asked for CRCs, the peer sends right ones", nothing,
         crc_generated},
        {"mpa.crc-off", "RFC 5044 §4.1 MUST", "With CRCs off, the field is not checked", nothing, crc_off},
        {"mpa.pad-sent", "RFC 5044 §4.1 MUST", "The peer pads with zeros", nothing, pad_sent},
        {"mpa.pad-received", "RFC 5044 §4.1 MUST", "A pad of 1, 2 or 3 bytes is skipped, not placed", nothing,
         pad_received},
        {"mpa.fpdu-in-pieces", "RFC 5044 §6 MUST", "An FPDU may arrive a byte at a time", nothing,
         fpdu_in_pieces},
        {"mpa.fpdus-packed", "RFC 5044 §6 MUST", "Many FPDUs may share a TCP segment", nothing, fpdus_packed},
        {"mpa.fpdus-unaligned", "RFC 5044 §A.4 MUST", "A TCP segment may hold the end of one FPDU and more",
         nothing, fpdus_unaligned},
        {"mpa.fpdu-within-mss", "RFC 5044 §5.1 SHOULD", "The peer's FPDUs fit the MSS", responder,
         fpdu_within_mss},
        {"mpa.markers-sent", "RFC 5044 §4.3 MUST", "When asked for markers, the peer sends right ones",
         nothing, markers_sent},
        {"mpa.markers-received", "RFC 5044 §4.3 MUST",
         "A peer that asks for markers takes them out of the data", nothing, markers_received},
        {"mpa.pad-ignored", "RFC 5044 §4.1 MUST", "The value of the pad is ignored", faults, pad_ignored},
        {"mpa.bad-marker", "RFC 5044 §8 SHOULD", "A wrong marker gets Terminate 2/0/3", faults, bad_marker},
        {"mpa.bad-crc", "RFC 5044 §8 MUST", "A Send with a bad CRC is not delivered, nor is what follows",
         faults, bad_crc},
        {"mpa.bad-crc-terminate", "RFC 5040 §6.2.1 SHOULD", "A bad CRC gets Terminate 2/0/2", faults,
         bad_crc_terminate},
        {"mpa.bad-crc-not-placed", "RFC 5044 §6 MUST", "A Write with a bad CRC changes no memory",
         target | faults, bad_crc_not_placed},
    };
}

}  // namespace weft::probe
