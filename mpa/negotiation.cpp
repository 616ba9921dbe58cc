#include "mpa/negotiation.hpp"

namespace weft::mpa {
namespace {

// Read comes first: it is the one type that every known device accepts.
Rtr preferred(RtrSet types) {
    if (types.read) return Rtr::read;
    if (types.write) return Rtr::write;
    return types.send ? Rtr::send : Rtr::none;
}

RtrSet only(Rtr type) {
    return {.send = type == Rtr::send, .write = type == Rtr::write, .read = type == Rtr::read};
}

RtrSet common(RtrSet a, RtrSet b) {
    return {.send = a.send && b.send, .write = a.write && b.write, .read = a.read && b.read};
}

// RFC 5044 §7.1.1: either side can turn CRCs on for both, while markers are asked for by their receiver.
Agreement agree_on_framing(Role role, const Offer& offer, const SetupFrame& theirs) {
    const bool crc = offer.settings.crc || theirs.crc;
    return {.role = role,
            .outbound = {.crc = crc, .markers = theirs.markers},
            .inbound = {.crc = crc, .markers = offer.settings.markers},
            .depths = offer.wanted};
}

SetupFrame frame_from(const Offer& offer, SetupFrame::Kind kind) {
    return {.kind = kind,
            .markers = offer.settings.markers,
            .crc = offer.settings.crc,
            .revision = static_cast<std::uint8_t>(offer.settings.revision),
            .private_data = {offer.private_data.begin(), offer.private_data.end()}};
}

}  // namespace

SetupFrame make_request(const Offer& offer) {
    SetupFrame request = frame_from(offer, SetupFrame::Kind::request);
    if (request.revision < 2) return request;
    const RtrSet rtr = offer.settings.rtr;
    // An empty Read as the RTR needs a slot at the responder, even if the application never reads.
    const std::uint16_t ord = std::max<std::uint16_t>(offer.wanted.ord, rtr.read ? 1 : 0);
    request.enhanced = Enhanced{.ird = offer.wanted.ird, .ord = ord, .peer_to_peer = rtr.any(), .rtr = rtr};
    return request;
}

Result<void, SetupError> check_revision(const MpaSettings& settings, const SetupFrame& frame) {
    // RFC 6581 §6: whoever speaks revision 2 still accepts revision 1.
    if (frame.revision >= 1 && frame.revision <= settings.revision) return {};
    return failure(SetupError::unsupported_revision);
}

ReadDepths depths_matching(const SetupFrame& frame, ReadDepths limits) {
    if (!frame.enhanced) return limits;
    return {.ird = std::min(frame.enhanced->ord, limits.ird),
            .ord = std::min(frame.enhanced->ird, limits.ord)};
}

Answer accept_request(const Offer& offer, const SetupFrame& request) {
    Answer answer{frame_from(offer, SetupFrame::Kind::reply),
                  agree_on_framing(Role::responder, offer, request)};
    Agreement& agreement = answer.agreement;
    answer.reply.revision = request.revision;
    answer.reply.crc = agreement.inbound.crc;
    // RFC 6581 §10: the reply is enhanced exactly if the request is.
    if (!request.enhanced) return answer;

    const Enhanced& theirs = *request.enhanced;
    if (theirs.peer_to_peer) {
        // §9.2: name a type of our own if none was offered. Chelsio insists on a reply that names just one.
        agreement.rtr = theirs.rtr.any() ? preferred(theirs.rtr) : Rtr::read;
    }
    // §9.1: our ORD must not exceed their IRD, and our IRD may grow to make room for the RTR.
    ReadDepths& depths = agreement.depths;
    depths.ord = std::min(depths.ord, theirs.ird);
    if (agreement.rtr == Rtr::read) depths.ird = std::max<std::uint16_t>(depths.ird, 1);
    answer.reply.enhanced = Enhanced{.ird = theirs.ord == Enhanced::not_negotiated ? theirs.ord : depths.ird,
                                     .ord = theirs.ird == Enhanced::not_negotiated ? theirs.ird : depths.ord,
                                     .peer_to_peer = theirs.peer_to_peer,
                                     .rtr = only(agreement.rtr)};
    return answer;
}

SetupFrame reject_request(const Offer& offer, const SetupFrame& request) {
    SetupFrame reply = accept_request(offer, request).reply;
    reply.rejected = true;
    return reply;
}

Agreement conclude(const Offer& offer, const SetupFrame& reply) {
    Agreement agreement = agree_on_framing(Role::initiator, offer, reply);
    const RtrSet offered = offer.settings.rtr;
    if (!reply.enhanced) {
        // An unannounced empty Send would use up one of the peer's receives.
        if (offer.settings.rtr_in_revision_1) {
            agreement.rtr = preferred({.write = offered.write, .read = offered.read});
        }
        return agreement;
    }

    // RFC 6581 §9.1: our ORD is at most their IRD, and our IRD at least their ORD.
    const Enhanced& theirs = *reply.enhanced;
    ReadDepths& depths = agreement.depths;
    depths.ord = std::min(depths.ord, theirs.ird);
    if (theirs.ord != Enhanced::not_negotiated) {
        if (theirs.ord > offer.limits.ird) agreement.mismatch = Mismatch::insufficient_ird;
        depths.ird = std::max(depths.ird, std::min(theirs.ord, offer.limits.ird));
    }
    // §9.2: A must come back as it went out. A responder that clears it waits for our first message, as in
    // revision 1, so that is harmless; one that sets it waits for an RTR.
    if (theirs.peer_to_peer) {
        agreement.rtr = preferred(common(offered, theirs.rtr));
        if (agreement.rtr == Rtr::none) agreement.mismatch = Mismatch::no_matching_rtr;
    }
    return agreement;
}

}  // namespace weft::mpa
