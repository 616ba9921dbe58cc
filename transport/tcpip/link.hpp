// What the TCP/IP stack is given from outside: its configuration, and a link that carries Ethernet frames.
#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <optional>

#include "core/base/bytes.hpp"
#include "core/base/interface.hpp"
#include "core/base/time.hpp"
#include "core/network/ip_headers.hpp"
#include "core/network/tcp_header.hpp"

namespace weft::tcpip {

using Mac = std::array<std::byte, 6>;
using Segment = TcpSegment;

struct Endpoint {
    Ip ip{};
    std::uint16_t port = 0;

    auto operator<=>(const Endpoint&) const = default;
};

// What the link can do for the stack, which does the rest in software.
struct Offloads {
    bool checksum = false;         // It finishes TCP's and UDP's checksums when sending.
    std::size_t segmentation = 0;  // The largest payload that it segments. It needs `checksum`.
};

struct Config {
    Mac mac{};
    Ip address{};
    unsigned prefix_length = 24;
    std::optional<Ip> gateway;
    std::size_t mtu = 1500;
    std::uint16_t vlan = 0;  // Other VLANs' frames are ignored. It is the link that tags ours.
    Offloads offloads;
    std::array<unsigned char, 16> secret{};  // Sequence numbers and ports derive from this random key.

    std::size_t window = std::size_t{256} * 1024;  // Bytes in flight, in each direction of a connection.
    Duration timeout = std::chrono::seconds{30};   // How long a peer may stay silent.
    std::size_t max_connections = 32'768;
    bool window_scaling = true;
    bool timestamps = true;
    bool sack = true;
};

// Bytes in at most two pieces, as they lie in a ring.
struct Payload {
    ByteView first;
    ByteView second;

    [[nodiscard]] std::size_t size() const { return first.size() + second.size(); }
    void copy_to(MutableBytes out) const {
        copy_bytes(out, first);
        copy_bytes(out.subspan(first.size()), second);
    }
};

struct Packet {
    // The checksum that is left to the link. Its field holds the sum of the pseudo-header.
    enum class Unfinished : std::uint8_t { none, tcp, udp };

    ByteView headers;
    Payload payload;
    Unfinished unfinished = Unfinished::none;
    // If not 0, the link cuts the payload into segments of this size. The pseudo-header's sum then leaves
    // the length out.
    std::size_t segment_size = 0;

    [[nodiscard]] std::size_t size() const { return headers.size() + payload.size(); }
};

class Link : public Interface {
public:
    // Whether the next `send` is sure of a buffer. Data waits for this; a reply takes its chance.
    virtual bool ready() = 0;
    // Copies the packet.
    virtual void send(const Packet& packet) = 0;
};

struct Counters {
    std::uint64_t retransmissions = 0;
    std::uint64_t timeouts = 0;  // Expiries of the retransmission timer.
    std::uint64_t bad_checksums = 0;
    std::uint64_t lost_bytes = 0;  // Bytes left unacknowledged by a peer that fell silent.
    // These two come from a neighbour that counts on a card's offloads, over a link with no card.
    std::uint64_t unfinished_checksums = 0;
    std::uint64_t oversized_frames = 0;
};

}  // namespace weft::tcpip
