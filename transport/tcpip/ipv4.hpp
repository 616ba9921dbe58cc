// IPv4 for a host with one address (RFC 791, RFC 1122 §3). It neither makes nor joins fragments.
#pragma once

#include "core/base/ring.hpp"
#include "transport/tcpip/arp.hpp"
#include "transport/tcpip/link.hpp"

namespace weft::tcpip {

// A received packet whose IPv4 header has been checked.
struct Ipv4Packet {
    Ipv4Header header;
    ByteView bytes;  // They begin with the header.

    [[nodiscard]] ByteView payload() const { return bytes.subspan(header.header_length); }
};

// Whether `ip` is on our own network.
bool is_on_link(const Config& config, Ip ip);
// Whether `ip` can name one host (RFC 1122 §3.2.1.3).
bool is_unicast(const Config& config, Ip ip);

class Ipv4 {
public:
    Ipv4(const Config& config, Link& link, Arp& arp, Counters& counters)
        : config_(config), link_(link), arp_(arp), counters_(counters) {}

    [[nodiscard]] std::optional<Ip> next_hop(Ip destination) const;
    // Whether a packet for `destination` would find a buffer.
    bool ready(Ip destination);
    // The largest payload that may be passed to `send` with a segment size.
    [[nodiscard]] std::size_t max_unsegmented(Ip destination) const {
        return destination == config_.address ? 0 : config_.offloads.segmentation;
    }
    // Fills in the source, the length, and the checksum of `upper`, which is TCP's, UDP's or ICMP's header.
    void send(Ipv4Header header, ByteView upper, Payload payload, Instant now, std::size_t segment_size = 0);

    std::optional<Ipv4Packet> accept(ByteView bytes);
    // Checks the TCP or UDP checksum.
    bool has_right_checksum(const Ipv4Packet& packet);

    // Frames that we sent to our own address wait here for the stack to receive them.
    [[nodiscard]] std::size_t looped_frames() const { return looped_.size(); }
    [[nodiscard]] ByteView first_looped_frame() const { return looped_[0]; }
    void drop_looped_frame() { looped_.drop_front(); }

private:
    static constexpr std::size_t max_looped_frames = 512;

    void loop_back(const Packet& packet);

    const Config& config_;
    Link& link_;
    Arp& arp_;
    Counters& counters_;
    Ring<std::vector<std::byte>> looped_{max_looped_frames};
};

}  // namespace weft::tcpip
