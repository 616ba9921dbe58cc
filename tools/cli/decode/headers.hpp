// Finds the TCP segment or UDP datagram in a captured frame.
#pragma once

#include <chrono>
#include <optional>

#include "core/network/address.hpp"
#include "core/network/tcp_header.hpp"

namespace weft::decode {

// What comes before the IP header.
enum class Link : std::uint8_t { ethernet, linux_cooked, linux_cooked_2, loopback, raw_ip };

struct Packet {
    std::chrono::nanoseconds time{0};  // It may count from any earlier moment.
    Link link = Link::ethernet;
    ByteView bytes;        // What was captured.
    std::size_t size = 0;  // The size on the wire, if that was more.
};

struct Segment {
    bool is_tcp = false;  // If false, it is a UDP datagram.
    Address source;
    Address destination;
    ByteView headers;         // The IP header, and the TCP or UDP header.
    std::size_t ip_size = 0;  // The size of the IP header.
    ByteView payload;         // The payload, as far as it was captured.
    std::size_t size = 0;     // The payload's size on the wire.
    bool made_up = false;     // In a trace, only the addresses, the ports and the payload are true.
    TcpHeader tcp;            // Its options are not read.

    static std::optional<Segment> parse(const Packet& packet);

    // Returns false for a checksum that was left for the card to finish, and for one that cannot be checked.
    [[nodiscard]] bool has_wrong_tcp_checksum() const;
};

}  // namespace weft::decode
