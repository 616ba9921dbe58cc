// Revision 2's negotiation of IRD, ORD and the ready-to-receive message (RFC 6581).
#include "tools/cli/probe/case.hpp"

namespace weft::probe {
namespace {

using mpa::Enhanced;

// Flags B, C and D as they are on the wire. The parser hides them unless A is set.
bool names_any_rtr(ByteView frame) {
    const auto word = load_be<std::uint32_t>(frame, SetupFrame::header_size);
    return (word & 0x4000'c000) != 0;
}

const Enhanced& enhanced_part(const SetupFrame& frame) {
    require(frame.enhanced.has_value(), "the reply to an enhanced request is not enhanced");
    return *frame.enhanced;
}

// Sends a changed request. Returns the connection once it has been accepted.
template <typename Change>
Peer& ask(Trial& trial, Change change) {
    trial.require_revision_2();
    Peer& peer = trial.dial();
    SetupFrame request = peer.proposal();
    change(request);
    peer.link().send(peer.adopt(request));
    require_support(!peer.expect_setup().rejected, "the peer rejects such a request");
    return peer;
}

void revision_1(Trial& trial) {
    trial.terms.revision = 1;
    Peer& peer = trial.dial();
    peer.set_up();
    require(peer.expect_setup().revision == 1, "the reply has revision {}", peer.expect_setup().revision);
}

void enhanced_reply(Trial& trial) {
    const bool takes_revision_2 = std::exchange(trial.terms.revision, 2) == 2;
    Peer& peer = trial.dial();
    peer.link().send(peer.adopt(peer.proposal()));
    if (takes_revision_2) prepare([&] { peer.expect_setup(); });
    const SetupFrame* reply = peer.hear_setup();
    require_support(reply != nullptr && !reply->rejected, "the peer turns an enhanced request away");
    enhanced_part(*reply);
    peer.wind_up();
}

void unenhanced_reply(Trial& trial) {
    Peer& peer = ask(trial, [](SetupFrame& request) { request.enhanced.reset(); });
    require(!peer.expect_setup().enhanced, "the reply is enhanced");
}

void ord_within_ird(Trial& trial) {
    for (const std::uint16_t ird : {1, 2}) {
        Peer& peer = ask(trial, [&](SetupFrame& request) { request.enhanced->ird = ird; });
        const std::uint16_t ord = enhanced_part(peer.expect_setup()).ord;
        peer.wind_up();
        require(ord <= ird, "the reply's ORD is {}, and our IRD {}", ord, ird);
    }
}

void ord_not_negotiated(Trial& trial) {
    Peer& peer = ask(trial, [](SetupFrame& request) { request.enhanced->ord = Enhanced::not_negotiated; });
    const std::uint16_t ird = enhanced_part(peer.expect_setup()).ird;
    peer.wind_up();
    require(ird == Enhanced::not_negotiated, "the reply's IRD is {:#x}", ird);
}

void ird_not_negotiated(Trial& trial) {
    Peer& peer = ask(trial, [](SetupFrame& request) { request.enhanced->ird = Enhanced::not_negotiated; });
    const std::uint16_t ord = enhanced_part(peer.expect_setup()).ord;
    peer.wind_up();
    require(ord == Enhanced::not_negotiated, "the reply's ORD is {:#x}", ord);
}

void expect_client_server(Trial& trial, RtrSet stray_flags) {
    Peer& peer = ask(trial, [&](SetupFrame& request) {
        request.enhanced->peer_to_peer = false;
        request.enhanced->rtr = stray_flags;
    });
    peer.wind_up();
    require(!enhanced_part(peer.expect_setup()).peer_to_peer, "the reply has flag A");
    require(!names_any_rtr(peer.their_setup_bytes()), "the reply has flag B, C or D without A");
}

void client_server(Trial& trial) { expect_client_server(trial, {}); }
void stray_rtr_flags(Trial& trial) { expect_client_server(trial, {true, true, true}); }

Peer& offer_rtr(Trial& trial, RtrSet types) {
    trial.terms.rtr = types;
    return ask(trial, [](SetupFrame&) {});
}

void peer_to_peer(Trial& trial) {
    Peer& peer = offer_rtr(trial, {true, true, true});
    const bool echoed = enhanced_part(peer.expect_setup()).peer_to_peer;
    peer.wind_up();
    require(echoed, "the reply lacks flag A");
}

void rtr_named(Trial& trial) {
    // An empty Send is the type that fewest devices have.
    Peer& peer = offer_rtr(trial, {.send = true});
    const bool named = enhanced_part(peer.expect_setup()).rtr.any();
    peer.wind_up();
    require(named, "the reply names no RTR type");
}

void connect_with_rtr(Trial& trial, bool RtrSet::* type) {
    RtrSet types;
    types.*type = true;
    Peer& peer = offer_rtr(trial, types);
    const bool granted = enhanced_part(peer.expect_setup()).rtr.*type;
    if (!granted) peer.wind_up();
    require_support(granted, "the peer does not grant this RTR type");
    peer.begin();
    peer.meet();
}

void rtr_read(Trial& trial) { connect_with_rtr(trial, &RtrSet::read); }
void rtr_write(Trial& trial) { connect_with_rtr(trial, &RtrSet::write); }
void rtr_send(Trial& trial) { connect_with_rtr(trial, &RtrSet::send); }

// This serves the cases in which the peer initiates.
const Enhanced& enhanced_request(Peer& peer) {
    prepare([&] { peer.expect_setup(); });
    require_support(peer.expect_setup().enhanced.has_value(), "the peer's request is not enhanced");
    return *peer.expect_setup().enhanced;
}

void request_flags(Trial& trial) {
    Peer& peer = trial.dial();
    const bool peer_to_peer = enhanced_request(peer).peer_to_peer;
    require(peer_to_peer == names_any_rtr(peer.their_setup_bytes()), "the request has {}",
            peer_to_peer ? "flag A, but no RTR type" : "flag B, C or D without A");
    prepare([&] { peer.set_up(); });
}

void rtr_first(Trial& trial) {
    Peer& peer = trial.dial();
    require_support(enhanced_request(peer).peer_to_peer, "the peer does not ask for peer-to-peer mode");
    peer.set_up();
}

void expect_mismatch(Peer& peer, const SetupFrame& reply, Fault fault) {
    peer.link().send(peer.adopt(reply));
    peer.begin_framing();
    expect_fault(peer.expect(Opcode::terminate), {fault});
}

void no_matching_rtr(Trial& trial) {
    Peer& peer = trial.dial();
    const Enhanced offered = enhanced_request(peer);
    const RtrSet others{!offered.rtr.send, !offered.rtr.write, !offered.rtr.read};
    require_support(offered.peer_to_peer && others.any(), "the peer offers no RTR type, or all of them");
    SetupFrame reply = peer.proposal();
    reply.enhanced->rtr = others;
    expect_mismatch(peer, reply, Fault::no_matching_rtr);
}

void insufficient_ird(Trial& trial) {
    Peer& peer = trial.dial();
    enhanced_request(peer);
    SetupFrame reply = peer.proposal();
    reply.enhanced->ord = Enhanced::not_negotiated - 1;
    expect_mismatch(peer, reply, Fault::insufficient_ird);
}

}  // namespace

Cases negotiation_cases() {
    using enum Case::Need;
    return {
        {"mpa.revision-1", "RFC 6581 §6 MUST", "A revision 1 request gets a revision 1 reply", responder,
         revision_1},
        {"mpa.enhanced-reply", "RFC 6581 §10 MUST", "An enhanced request gets an enhanced reply, or a close",
         responder, enhanced_reply},
        {"mpa.unenhanced-reply", "RFC 6581 §10 MUST", "A revision 2 request without S gets a reply without S",
         responder, unenhanced_reply},
        {"mpa.ord-within-ird", "RFC 6581 §9.1 MUST", "The responder's ORD is at most the initiator's IRD",
         responder, ord_within_ird},
        {"mpa.ord-not-negotiated", "RFC 6581 §9.1 MUST", "An ORD of 0x3FFF is answered by an IRD of 0x3FFF",
         responder, ord_not_negotiated},
        {"mpa.ird-not-negotiated", "RFC 6581 §9.1 MUST", "An IRD of 0x3FFF is answered by an ORD of 0x3FFF",
         responder, ird_not_negotiated},
        {"mpa.client-server", "RFC 6581 §9.2 MUST", "Without flag A in the request, the reply has no flag",
         responder, client_server},
        {"mpa.peer-to-peer", "RFC 6581 §9.2 MUST", "Flag A in the request comes back in the reply", responder,
         peer_to_peer},
        {"mpa.rtr-named", "RFC 6581 §9.2 MUST",
         "The reply names an RTR type, even if none that was offered suits", responder, rtr_named},
        {"mpa.rtr-read", "RFC 6581 §9.2 MUST", "A granted empty Read works as the RTR", responder, rtr_read},
        {"mpa.rtr-write", "RFC 6581 §9.2 MUST", "A granted empty Write works as the RTR", responder,
         rtr_write},
        {"mpa.rtr-send", "RFC 6581 §9.2 MUST", "A granted empty Send works as the RTR", responder, rtr_send},
        {"mpa.stray-rtr-flags", "RFC 6581 §9.2 MUST", "Without flag A, flags B, C and D are ignored",
         responder | faults, stray_rtr_flags},
        {"mpa.request-flags", "RFC 6581 §9.2 MUST", "A request names RTR types exactly if it has flag A",
         initiator, request_flags},
        {"mpa.rtr-first", "RFC 6581 §5 MUST", "The initiator's first FPDU is the agreed RTR", initiator,
         rtr_first},
        {"mpa.no-matching-rtr", "RFC 6581 §9.2 MUST", "A reply with no usable RTR type gets Terminate 2/0/7",
         initiator, no_matching_rtr},
        {"mpa.insufficient-ird", "RFC 6581 §9.1 MUST", "A reply with too high an ORD gets Terminate 2/0/6",
         initiator | faults, insufficient_ird},
    };
}

}  // namespace weft::probe
