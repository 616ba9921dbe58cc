// ICMP (RFC 792): answers echoes, and reads and writes Destination Unreachable.
#pragma once

#include "core/network/sequence.hpp"
#include "transport/tcpip/ipv4.hpp"

namespace weft::tcpip {

// The network's report on a TCP or UDP packet of ours.
struct Unreachable {
    enum class Code : std::uint8_t {
        network = 0,
        host = 1,
        protocol = 2,
        port = 3,
        fragmentation_needed = 4
    };

    Code code{};
    std::size_t next_hop_mtu = 0;  // RFC 1191 §4
    std::uint8_t protocol = 0;
    std::uint16_t local_port = 0;
    Endpoint remote;
    Seq seq;  // Only TCP's packets have one.
};

class Icmp {
public:
    Icmp(const Config& config, Ipv4& ipv4) : config_(config), ipv4_(ipv4) {}

    std::optional<Unreachable> receive(const Ipv4Packet& packet, Instant now);
    void report_closed_port(const Ipv4Packet& packet, Instant now);

private:
    const Config& config_;
    Ipv4& ipv4_;
};

}  // namespace weft::tcpip
