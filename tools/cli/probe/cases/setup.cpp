// The MPA Request and Reply frames (RFC 5044 §7.1). Most of these cases work in either role.
#include "tools/cli/probe/case.hpp"

namespace weft::probe {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t flags_at = 16;
constexpr std::byte reserved_flags{0x0f};
// How long the peer is watched for something that it must not send.
constexpr auto quiet_time = 300ms;

Bytes usual_frame(Peer& peer) {
    Bytes bytes;
    prepare([&] { bytes = peer.adopt(peer.proposal()); });
    return bytes;
}

void expect_connection(Peer& peer) {
    peer.begin();
    peer.meet();
}

// Whether bytes that follow the set-up frames are anything other than a Terminate.
bool carries_on(ByteView bytes) {
    if (bytes.empty()) return false;
    const auto header = Header::parse(bytes.subspan(std::min(bytes.size(), mpa::length_size)));
    return !header || header->opcode != Opcode::terminate;
}

void expect_refusal(Peer& peer) {
    if (peer.initiates()) {
        const SetupFrame* reply = peer.hear_setup();
        require(reply == nullptr || reply->rejected, "the peer accepted the request");
        return;
    }
    Bytes rest;
    while (!carries_on(rest) && peer.link().receive(rest)) {
        // A header may arrive in pieces.
        while (rest.size() < mpa::length_size + Header::untagged_size && peer.link().receive(rest)) {
        }
    }
    require(!carries_on(rest), "the peer accepted the reply, and began to send FPDUs");
    if (!peer.link().peer_closed()) peer.fail_for_lack_of("a close");
}

void setup_format(Trial& trial) {
    Peer& peer = trial.dial();
    peer.link().send(peer.adopt(peer.proposal()));
    const SetupFrame& theirs = peer.expect_setup();
    const std::byte flags = peer.their_setup_bytes()[flags_at];
    require(theirs.revision == 1 || theirs.revision == 2, "the peer's revision is {}", theirs.revision);
    require((flags & reserved_flags) == std::byte{0}, "the peer's flags are {:#04x}, with reserved bits set",
            std::to_integer<unsigned>(flags));
    prepare([&] { expect_connection(peer); });
}

void setup_in_pieces(Trial& trial) {
    trial.terms.private_data = fresh_text(8);
    Peer& peer = trial.dial();
    peer.link().trickle(usual_frame(peer), 1);
    expect_connection(peer);
}

void setup_reserved_bits(Trial& trial) {
    Peer& peer = trial.dial();
    Bytes bytes = usual_frame(peer);
    bytes[flags_at] |= reserved_flags;
    peer.link().send(bytes);
    expect_connection(peer);
}

void private_data(Trial& trial) {
    // Devices may stop short of the RFC's 512 bytes, and librdmacm counts them in 8 bits.
    for (const std::size_t size : {1, 56, 251}) {
        trial.terms.private_data = fresh_text(size);
        Peer& peer = trial.dial();
        peer.link().send(usual_frame(peer));
        expect_connection(peer);
        const SetupFrame& theirs = peer.expect_setup();
        require(!target::sent(theirs) || target::received(theirs, trial.terms.private_data),
                "{} bytes of private data did not reach the application as they were sent", size);
    }
}

void rejects(Trial& trial) {
    trial.terms.private_data = target::private_data_for(target::Script::reject);
    Peer& peer = trial.dial();
    peer.link().send(usual_frame(peer));
    const SetupFrame& reply = peer.expect_setup();
    require(reply.rejected, "the application rejected, but the reply does not have the R bit");
    require(target::sent(reply), "the reply does not carry the application's private data");
}

void heeds_rejection(Trial& trial) {
    Peer& peer = trial.dial();
    SetupFrame reply;
    prepare([&] { reply = peer.proposal(); });
    reply.rejected = true;
    peer.link().send(peer.adopt(reply));
    Bytes rest;
    peer.link().receive(rest);
    require(rest.empty(), "the peer sent {} bytes after it was rejected", rest.size());
}

void responder_waits(Trial& trial) {
    require_support(!trial.terms.rtr.any(), "the peer insists on peer-to-peer mode");
    Peer& peer = trial.connect(target::Script::speak_first);
    const auto early = peer.hear(Clock::now() + quiet_time);
    if (early) end_as(Verdict::fail, "the peer spoke first, with {}", early->describe());
    prepare([&] {
        peer.send(peer.memory(target::Memory::open).write_at(0), fresh_text(4));
        peer.expect(Opcode::send);
    });
}

void bad_key(Trial& trial) {
    Peer& peer = trial.dial();
    Bytes bytes = usual_frame(peer);
    bytes[15] = std::byte{'?'};
    peer.link().send(bytes);
    expect_refusal(peer);
}

template <typename Change>
void send_invalid_frame(Trial& trial, Change change) {
    Peer& peer = trial.dial();
    SetupFrame frame;
    prepare([&] { frame = peer.proposal(); });
    change(frame);
    peer.link().send(peer.adopt(frame));
    expect_refusal(peer);
}

void wrong_role(Trial& trial) {
    send_invalid_frame(trial, [](SetupFrame& frame) {
        frame.kind =
            frame.kind == SetupFrame::Kind::request ? SetupFrame::Kind::reply : SetupFrame::Kind::request;
    });
}

void bad_revision(Trial& trial) {
    send_invalid_frame(trial, [](SetupFrame& frame) { frame.revision = 99; });
}

void private_data_too_long(Trial& trial) {
    send_invalid_frame(trial, [](SetupFrame& frame) {
        frame.private_data =
            fresh_text(SetupFrame::max_private_data + 1 - (frame.enhanced ? mpa::Enhanced::size : 0));
    });
}

}  // namespace

Cases setup_cases() {
    using enum Case::Need;
    return {
        {"mpa.setup-format", "RFC 5044 §7.1.1 MUST",
         "A set-up frame has the right key, a known revision and no reserved bit set", nothing, setup_format},
        {"mpa.setup-in-pieces", "RFC 5044 §7.1.2 MUST", "A set-up frame may arrive a byte at a time", nothing,
         setup_in_pieces},
        {"mpa.private-data", "RFC 5044 §7.1.2 SHOULD", "Private data of 1, 56 and 251 bytes is accepted",
         nothing, private_data},
        {"mpa.rejects", "RFC 5044 §7.1.2 SHOULD",
         "A rejection has the R bit and the application's private data", target, rejects},
        {"mpa.heeds-rejection", "RFC 5044 §7.1.2 MUST", "A rejected initiator sends no FPDU", initiator,
         heeds_rejection},
        {"mpa.responder-waits", "RFC 5044 §7.1.2 MUST",
         "A responder sends no FPDU before it has received one", target, responder_waits},
        {"mpa.setup-reserved-bits", "RFC 5044 §7.1.1 MUST", "A set-up frame's reserved bits are not checked",
         faults, setup_reserved_bits},
        {"mpa.bad-key", "RFC 5044 §7.1.1 MUST", "A wrong key ends the connection", faults, bad_key},
        {"mpa.wrong-role", "RFC 5044 §7.1.2 MUST", "The other role's key ends the connection", faults,
         wrong_role},
        {"mpa.bad-revision", "RFC 5044 §7.1.1 MUST", "An unknown revision ends the connection", faults,
         bad_revision},
        {"mpa.private-data-too-long", "RFC 5044 §7.1.1 MUST", "513 bytes of private data end the connection",
         faults, private_data_too_long},
    };
}

}  // namespace weft::probe
