// Finds the TCP segment or UDP datagram in a captured frame, inside any tunnels.
#pragma once

#include <chrono>
#include <optional>
#include <string_view>

#include "core/base/result.hpp"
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

// What a frame holds, in words.
struct Content {
    std::string_view name;  // A constant, which may have a place for the number: "TCP port {}".
    unsigned number = 0;
    std::string_view tunnel;  // The innermost one, if there is any.

    auto operator<=>(const Content&) const = default;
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
    std::string_view tunnel;

    // A trace's frame is `made_up`, and never a tunnel, whatever its ports are.
    static Result<Segment, Content> parse(const Packet& packet, bool made_up = false);

    [[nodiscard]] Content content() const;

    // Returns false for a checksum that was left for the card to finish, and for one that cannot be checked.
    [[nodiscard]] bool has_wrong_tcp_checksum() const;
};

}  // namespace weft::decode
