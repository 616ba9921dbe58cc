// Speaks iWARP on a link, one step at a time, so that a case can alter any step and see the whole answer.
#pragma once

#include <optional>

#include "ddp_rdmap/messages.hpp"
#include "mpa/deframer.hpp"
#include "mpa/framer.hpp"
#include "tools/cli/probe/link_source.hpp"
#include "tools/cli/probe/outcome.hpp"

namespace weft::probe {

using mpa::SetupFrame;
using rdmap::Fault;
using rdmap::Header;
using rdmap::Opcode;
using rdmap::STag;

// What the probe puts in its set-up frame. As responder it follows the request's revision and RTR types.
struct Terms {
    std::uint8_t revision = 2;
    bool crc = true;
    bool markers = false;
    RtrSet rtr;
    std::uint16_t depth = 4;  // It is both the IRD and the ORD.
    Bytes private_data;
    int mss = 0;
};

struct Segment {
    Header header;
    Bytes ulpdu;
    Bytes fpdu;  // The FPDU as it was on the wire.

    [[nodiscard]] ByteView payload() const { return std::span{ulpdu}.subspan(header.size()); }
    [[nodiscard]] std::uint64_t offset() const {
        return header.tagged ? number(header.tagged_offset) : header.message_offset;
    }
};

struct Message {
    std::vector<Segment> segments;  // They are in the order of arrival.
    Header header;                  // The header of the segment with the lowest offset.
    Bytes body;

    [[nodiscard]] std::string describe() const;
};

Bytes ulpdu_of(const Header& header, ByteView payload);

class Session : NonMovable {
public:
    Session(LinkSource& link_source, Terms terms, Duration settle);

    // These are the steps of set-up. A responder's `proposal` first waits for the request.
    SetupFrame proposal();
    // Makes `frame` ours, and returns the bytes for the caller to send.
    Bytes adopt(const SetupFrame& frame);
    // Returns null if the peer closed instead.
    const SetupFrame* hear_setup();
    const SetupFrame& expect_setup();
    // Goes on from the two frames to full operation: first the framing, then the RTR message, if any.
    void begin_framing();
    void begin();
    void set_up();

    [[nodiscard]] bool initiates() const { return role_ == mpa::Role::initiator; }
    [[nodiscard]] ByteView their_setup_bytes() const { return their_bytes_; }
    [[nodiscard]] mpa::Framing outbound_framing() const { return framer_.framing(); }
    [[nodiscard]] mpa::Rtr agreed_rtr() const;
    // How many Reads the peer has agreed to take at once.
    [[nodiscard]] std::size_t read_depth() const;
    Link& link() { return link_; }

    // Takes the next MSN of the opcode's queue.
    Header untagged(Opcode opcode);
    // FPDUs must be sent in the order in which they were framed.
    Bytes frame(ByteView ulpdu);
    Bytes frame(const Header& header, ByteView payload) { return frame(ulpdu_of(header, payload)); }
    // Frames a message as segments of `piece` bytes, or if that is 0, of a size that fits the MSS.
    Bytes frame_message(Header header, ByteView body, std::size_t piece = 0);
    void send(const Header& header, ByteView body, std::size_t piece = 0);
    // Puts the right CRC on an FPDU that has been altered.
    static void reseal(Bytes& fpdu);

    // Returns nothing if the peer closes or stays silent.
    std::optional<Message> hear(Instant until = never);
    Message expect(Opcode opcode);
    // Returns whatever else the peer sends until it closes or falls silent, not taken as FPDUs.
    Bytes hear_rest(Instant until = never);
    // Fails the case because the peer has closed or stayed silent.
    [[noreturn]] void fail_for_lack_of(std::string_view what) const;

private:
    std::optional<Segment> hear_segment(Instant until);
    void send_rtr(mpa::Rtr type);
    void expect_rtr(mpa::Rtr type);

    mpa::Role role_;
    Terms terms_;
    Duration settle_;
    Link link_;
    SetupFrame ours_;
    std::optional<SetupFrame> theirs_;
    Bytes their_bytes_;

    mpa::Framer framer_{{}};
    mpa::Deframer deframer_{{}};
    FrameBatch batch_;
    std::array<std::uint32_t, rdmap::queue_count> messages_sent_{};
    bool has_listened_ = false;
    Bytes unread_;
    Bytes fpdu_so_far_;
    std::vector<Segment> segments_so_far_;
};

}  // namespace weft::probe
