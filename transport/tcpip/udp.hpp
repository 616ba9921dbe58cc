// UDP (RFC 768). Both directions show the IPv4 header, for protocols whose own checks cover it.
#pragma once

#include "core/base/result.hpp"
#include "transport/tcpip/icmp.hpp"

namespace weft::tcpip {

struct Datagram {
    Ipv4Packet packet;
    Endpoint from;
    ByteView data;
};

class UdpEvents : public Interface {
public:
    virtual void on_datagram(const Datagram& datagram) = 0;
    virtual void on_unreachable(const Endpoint& remote) = 0;
};

struct UdpRoute {
    std::uint16_t source_port = 0;  // It need not be bound.
    Endpoint to;
    std::uint8_t type_of_service = 0;
    std::uint16_t ip_id = 0;
    std::uint8_t time_to_live = Ipv4Header{}.time_to_live;
};

class Udp {
public:
    Udp(const Config& config, Ipv4& ipv4, Icmp& icmp) : config_(config), ipv4_(ipv4), icmp_(icmp) {}

    [[nodiscard]] bool is_bound(std::uint16_t port) const { return ports_.contains(port); }
    void bind(std::uint16_t port, UdpEvents& events) { ports_[port] = &events; }
    void unbind(std::uint16_t port) { ports_.erase(port); }
    void unbind_all() { ports_.clear(); }
    Result<> send(const UdpRoute& route, Payload data, Instant now);

    void receive(const Ipv4Packet& packet, Instant now);
    void receive(const Unreachable& report);

private:
    const Config& config_;
    Ipv4& ipv4_;
    Icmp& icmp_;
    std::map<std::uint16_t, UdpEvents*> ports_;
};

}  // namespace weft::tcpip
