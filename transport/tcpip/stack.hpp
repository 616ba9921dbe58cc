// A small TCP/IP host. Frames and the time go in; frames, events and a deadline come out.
#pragma once

#include "transport/tcpip/tcp.hpp"
#include "transport/tcpip/udp.hpp"

namespace weft::tcpip {

class Stack : NonMovable {
public:
    Stack(const Config& config, Link& link) : config_(config), link_(link) {}

    [[nodiscard]] const Config& config() const { return config_; }
    [[nodiscard]] const Counters& counters() const { return counters_; }
    Arp& arp() { return arp_; }
    Tcp& tcp() { return tcp_; }
    [[nodiscard]] const Tcp& tcp() const { return tcp_; }
    Udp& udp() { return udp_; }
    [[nodiscard]] bool has_route_to(Ip destination) const { return ipv4_.next_hop(destination).has_value(); }
    [[nodiscard]] bool awaits_neighbour(Ip destination, Instant now) const {
        const auto hop = ipv4_.next_hop(destination);
        return hop && arp_.is_worth_waiting_for(*hop, now);
    }
    [[nodiscard]] bool has_looped_frames() const { return ipv4_.looped_frames() != 0; }

    // `verified` says that the card has checked the TCP or UDP checksum. Call `advance` after each burst.
    void receive(ByteView frame, bool verified, Instant now);
    // Returns whether it received anything that we had sent to ourselves.
    bool advance(Instant now);
    // When `advance` is next needed, unless the link becomes ready first.
    [[nodiscard]] Instant deadline() const;
    // Whether something waits for `advance` or for the link.
    [[nodiscard]] bool has_backlog() const { return tcp_.has_scheduled(); }

private:
    void receive_ipv4(ByteView bytes, bool verified, bool looped, Instant now);

    Config config_;
    Link& link_;
    Counters counters_;
    Arp arp_{config_, link_};
    Ipv4 ipv4_{config_, link_, arp_, counters_};
    Icmp icmp_{config_, ipv4_};
    Udp udp_{config_, ipv4_, icmp_};
    Tcp tcp_{config_, ipv4_, counters_};
};

}  // namespace weft::tcpip
