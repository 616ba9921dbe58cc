// MPA negotiation: what each side offers, and what the two frames settle (RFC 5044 §7.1, RFC 6581 §9).
#pragma once

#include "mpa/fpdu.hpp"
#include "mpa/setup_frame.hpp"

namespace weft::mpa {

enum class Role : std::uint8_t { initiator, responder };
enum class Rtr : std::uint8_t { none, send, write, read };

// How many Reads and atomics may be under way: the peer's here (IRD), and ours there (ORD).
struct ReadDepths {
    std::uint16_t ird = 0;
    std::uint16_t ord = 0;

    bool operator==(const ReadDepths&) const = default;
};

// The initiator answers these with a Terminate (RFC 6581 §8).
enum class Mismatch : std::uint8_t { none, insufficient_ird, no_matching_rtr };

// One side's view of the result.
struct Agreement {
    Role role = Role::initiator;
    Framing outbound;
    Framing inbound;
    ReadDepths depths;
    Rtr rtr = Rtr::none;
    Mismatch mismatch = Mismatch::none;
};

// One side's settings and limits, and what its application asked for.
struct Offer {
    MpaSettings settings;
    ReadDepths limits;
    ReadDepths wanted;
    ByteView private_data;
};

SetupFrame make_request(const Offer& offer);

// Checks whether we can speak the revision of a peer's request or reply.
Result<void, SetupError> check_revision(const MpaSettings& settings, const SetupFrame& frame);

// The depths that would match a peer's frame, in our own view and within our limits.
// Where the peer states none, as in revision 1, they are our limits.
ReadDepths depths_matching(const SetupFrame& frame, ReadDepths limits);

struct Answer {
    SetupFrame reply;
    Agreement agreement;
};

Answer accept_request(const Offer& offer, const SetupFrame& request);
SetupFrame reject_request(const Offer& offer, const SetupFrame& request);

// The initiator calls this with a reply that is not a rejection.
Agreement conclude(const Offer& offer, const SetupFrame& reply);

}  // namespace weft::mpa
