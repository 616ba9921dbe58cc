// From a captured frame to the TCP segment or UDP datagram in it.
#pragma once

#include <chrono>
#include <optional>

#include "core/network/address.hpp"
#include "core/network/tcp_header.hpp"

namespace weft::decode {

// What comes before the IP header.
enum class Link : std::uint8_t { ethernet, linux_cooked, linux_cooked_2, loopback, raw_ip };

struct Packet {
    std::chrono::nanoseconds time{0};  // Since any fixed moment before it.
    Link link = Link::ethernet;
    ByteView bytes;        // What was captured.
    std::size_t size = 0;  // On the wire, if that was more.
};

struct Segment {
    bool is_tcp = false;  // Otherwise UDP.
    Address source;
    Address destination;
    ByteView headers;         // IP's, and TCP's or UDP's.
    std::size_t ip_size = 0;  // How much of them is IP's.
    ByteView payload;         // What was captured of it.
    std::size_t size = 0;     // Of the payload on the wire.
    bool made_up = false;     // A trace's: only the addresses, the ports and the payload are true.
    TcpHeader tcp;            // Its options are not read.

    static std::optional<Segment> parse(const Packet& packet);

    // False for a checksum that was left for the card to finish, and for one that cannot be checked.
    [[nodiscard]] bool has_wrong_tcp_checksum() const;
};

}  // namespace weft::decode
