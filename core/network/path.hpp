// The addresses and other IP and UDP header fields of a datagram, and the destination of a UD Send.
#pragma once

#include "core/network/address.hpp"

namespace weft {

struct Path {
    static constexpr std::uint8_t default_hop_limit = 64;
    // RFC 3168 §5: the low two bits of the traffic class.
    static constexpr std::uint8_t ecn_mask = 3;
    static constexpr std::uint8_t ecn_capable = 2;

    Address source;
    Address destination;
    std::uint8_t traffic_class = 0;
    std::uint8_t hop_limit = default_hop_limit;
    std::uint16_t flow_port = 0;  // The UDP source port that a flow label chose, or 0 for the process's own.

    [[nodiscard]] bool met_congestion() const { return (traffic_class & ecn_mask) == ecn_mask; }
    [[nodiscard]] Path reversed() const {
        return {destination, source, static_cast<std::uint8_t>(traffic_class & ~ecn_mask)};
    }

    bool operator==(const Path&) const = default;
};

struct Arrival {
    Path path;
    // A kernel socket does not show the IPv4 identification field. It is then only a good guess.
    std::uint16_t ip_id = 0;
    bool ip_id_is_known = false;
    bool lacks_icrc = false;  // The field is there, but a sender in shared memory has left it blank.
};

// Where a send request of a UD queue pair goes.
struct Destination {
    Path path;
    std::uint32_t qp_number = 0;
    std::uint32_t qkey = 0;
};

}  // namespace weft
