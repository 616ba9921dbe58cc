// Sends datagrams, and hands those that arrive to their ports.
#include "transport/tcpip/udp.hpp"

namespace weft::tcpip {

Result<> Udp::send(const UdpRoute& route, Payload data, Instant now) {
    const std::size_t length = UdpHeader::size + data.size();
    if (Ipv4Header::size + length > config_.mtu) return failure(std::errc::message_size);
    if (!ipv4_.next_hop(route.to.ip)) return failure(std::errc::network_unreachable);
    if (!ipv4_.ready(route.to.ip)) return failure(std::errc::resource_unavailable_try_again);

    std::array<std::byte, UdpHeader::size> header{};
    UdpHeader{route.source_port, route.to.port, length}.emit(header);
    ipv4_.send({.destination = route.to.ip,
                .protocol = Ipv4Header::udp,
                .type_of_service = route.type_of_service,
                .time_to_live = route.time_to_live,
                .id = route.ip_id},
               header, data, now);
    return {};
}

void Udp::receive(const Ipv4Packet& packet, Instant now) {
    const ByteView bytes = packet.payload();
    const auto header = UdpHeader::parse(bytes);
    if (!header || header->length != bytes.size()) return;
    const auto port = ports_.find(header->destination_port);
    if (port == ports_.end()) return icmp_.report_closed_port(packet, now);  // RFC 1122 §4.1.3.1
    port->second->on_datagram(
        {packet, {packet.header.source, header->source_port}, bytes.subspan(UdpHeader::size)});
}

void Udp::receive(const Unreachable& report) {
    const auto port = ports_.find(report.local_port);
    if (port != ports_.end() && report.code == Unreachable::Code::port)
        port->second->on_unreachable(report.remote);
}

}  // namespace weft::tcpip
