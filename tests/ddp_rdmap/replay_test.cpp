// Recordings of Linux's siw. weft takes the place of each side in turn: it is given what the other side
// sent, and must send what this side did, byte for byte but for the STags that it chooses itself.
#include <map>

#include "tests/ddp_rdmap/pair.hpp"
#include "tests/support/segments.hpp"

namespace weft::test {
namespace {

using namespace rdmap;
using mpa::Role;

struct Recorded {
    Role from;
    Segment segment;
};

struct Recording {
    mpa::SetupFrame request;
    mpa::SetupFrame reply;
    std::vector<Recorded> segments;

    [[nodiscard]] mpa::Framing framing() const { return {.crc = reply.crc}; }
};

// The recordings are in order and without loss.
std::vector<std::pair<Role, Bytes>> tcp_payloads(const std::string& name) {
    std::vector<std::pair<Role, Bytes>> payloads;
    for_each_segment(CAPTURES "/siw-" + name + ".pcap", [&](const decode::Segment& segment) {
        const Role from = segment.source.host() == "192.0.2.11" ? Role::responder : Role::initiator;
        if (!segment.payload.empty()) payloads.emplace_back(from, to_bytes(segment.payload));
    });
    return payloads;
}

mpa::SetupFrame setup_frame(mpa::SetupFrame::Kind kind, const Bytes& bytes) {
    ByteView input = bytes;
    mpa::SetupFrame frame = mpa::SetupReader{kind}.feed(input).value().value_or(mpa::SetupFrame{});
    EXPECT_EQ(frame.emit(), bytes);
    return frame;
}

Recording load(const std::string& name) {
    const auto payloads = tcp_payloads(name);
    Recording recording{setup_frame(mpa::SetupFrame::Kind::request, payloads.at(0).second),
                        setup_frame(mpa::SetupFrame::Kind::reply, payloads.at(1).second)};
    for (const auto& [from, payload] : std::span{payloads}.subspan(2)) {
        mpa::Deframer deframer{recording.framing()};
        mpa::Framer framer{recording.framing()};
        const std::vector<Bytes> ulpdus = deframe(deframer, payload).value();
        Bytes again;
        for (const Bytes& ulpdu : ulpdus) {
            recording.segments.push_back({from, Segment::parse(ulpdu)});
            again = join(again, frame(framer, recording.segments.back().segment.emit()));
        }
        EXPECT_EQ(again, payload) << "the same headers, pad and CRC";
    }
    return recording;
}

class StandIn {
public:
    StandIn(const Recording& recording, Role role, mpa::Rtr rtr)
        : side({role, recording.framing(), recording.framing(), {1, 1}, rtr}),
          role_(role),
          rest_(recording.segments) {
        side.mss = 1448;
    }

    void play() {
        for (; !rest_.empty(); rest_ = rest_.subspan(1)) {
            Segment segment = rest_.front().segment;
            if (rest_.front().from != role_) {
                receive(segment);
                continue;
            }
            side.transmit();
            if (compared_ == side.sent.size()) post(segment);
            side.transmit();
            if (segment.header.opcode == Opcode::read_request) swap_stag(segment.payload, 0);
            ASSERT_EQ(side.sent.at(compared_++).emit(), segment.emit());
        }
        for (const auto& [buffer, bytes] : expected_) EXPECT_EQ(buffer->bytes, bytes);
    }

    Side side;

private:
    // The payload of the next message from that side with that opcode.
    Bytes message(Role from, Opcode opcode) {
        Bytes bytes;
        for (const Recorded& next : rest_) {
            if (next.from != from || next.segment.header.opcode != opcode) continue;
            bytes = join(bytes, next.segment.payload);
            if (next.segment.header.last) break;
        }
        return bytes;
    }

    const Buffer& expect_to_be_filled(const Bytes& bytes, Iova iova) {
        expected_.emplace_back(&side.add(Bytes(bytes.size()), all_rights, iova), bytes);
        return *expected_.back().first;
    }

    void swap_stag(Bytes& body, std::size_t at) {
        store_be(body, at, number(keys_.at(STag{load_be<std::uint32_t>(body, at)})));
    }

    void receive(Segment& segment) {
        Header& header = segment.header;
        const bool first = std::exchange(between_messages_, header.last);
        if (header.opcode == Opcode::send && first) {
            side.post_receive({expect_to_be_filled(message(peer(), Opcode::send), Iova{0}).whole()});
        } else if (header.opcode == Opcode::write && first) {
            keys_[header.stag] =
                expect_to_be_filled(message(peer(), Opcode::write), header.tagged_offset).key();
        } else if (header.opcode == Opcode::read_request) {
            const ReadRequest read = ReadRequest::parse(segment.payload).value();
            keys_[read.source_stag] =
                side.add(message(role_, Opcode::read_response), all_rights, read.source_offset).key();
            swap_stag(segment.payload, 16);
        }
        if (header.tagged) header.stag = keys_.at(header.stag);
        side.inject(segment.emit());
    }

    void post(const Segment& segment) {
        const Header& header = segment.header;
        if (header.opcode == Opcode::read_request) {
            const ReadRequest read = ReadRequest::parse(segment.payload).value();
            const Buffer& sink =
                expect_to_be_filled(message(peer(), Opcode::read_response), read.sink_offset);
            keys_[read.sink_stag] = sink.key();
            return side.post({.operation = Operation::read,
                              .remote_key = read.source_stag,
                              .remote_iova = read.source_offset},
                             {sink.whole()});
        }
        side.post({.operation = header.tagged ? Operation::write : Operation::send,
                   .remote_key = header.stag,
                   .remote_iova = header.tagged_offset},
                  {side.add(message(role_, header.opcode)).whole()});
    }

    [[nodiscard]] Role peer() const { return role_ == Role::initiator ? Role::responder : Role::initiator; }

    Role role_;
    std::span<const Recorded> rest_;
    std::size_t compared_ = 0;
    bool between_messages_ = true;
    std::map<STag, Key> keys_;  // siw's, and ours in their place.
    std::vector<std::pair<const Buffer*, Bytes>> expected_;
};

TEST(SiwReplay, WeftSendsWhatSiwSentInBothRoles) {
    for (const auto& [name, count] : {std::pair{"rping", 14},
                                      {"rping-crc", 14},
                                      {"rping-rev1", 14},
                                      {"rping-p2p", 15},
                                      {"write", 3},
                                      {"read", 4}}) {
        SCOPED_TRACE(name);
        const Recording recording = load(name);
        ASSERT_EQ(recording.segments.size(), count);
        const bool peer_to_peer = recording.reply.enhanced && recording.reply.enhanced->peer_to_peer;
        for (const Role role : {Role::initiator, Role::responder}) {
            StandIn weft{recording, role, peer_to_peer ? mpa::Rtr::write : mpa::Rtr::none};
            weft.play();
            EXPECT_FALSE(weft.side.endpoint.ending());
            EXPECT_EQ(weft.side.statuses(), std::vector(weft.side.last_id, IBV_WC_SUCCESS));
        }
    }
}

TEST(SiwReplay, WeftRepliesAndRejectsAsSiwDid) {
    for (const char* name : {"rping", "rping-crc", "rping-rev1", "write", "reject"}) {
        const Recording recording = load(name);
        const mpa::Offer offer{{.crc = false}, {128, 128}, {1, 1}, recording.reply.private_data};
        EXPECT_EQ(recording.reply.rejected ? mpa::reject_request(offer, recording.request)
                                           : mpa::accept_request(offer, recording.request).reply,
                  recording.reply)
            << name;
    }
}

TEST(SiwReplay, WeftGivesAndUnderstandsSiwsTerminateForAWrongStag) {
    const Recording recording = load("bad-rkey");
    Pair pair;
    pair.b.inject(recording.segments.at(0).segment.emit());
    EXPECT_EQ(pair.b.fault(), Fault::tagged_invalid_stag);
    pair.a.inject(recording.segments.at(1).segment.emit());
    EXPECT_EQ(pair.a.endpoint.ending().value_or(Ending{}).terminate.fault, Fault::tagged_invalid_stag);
}

}  // namespace
}  // namespace weft::test
