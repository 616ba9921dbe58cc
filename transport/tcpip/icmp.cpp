// The three ICMP messages that a host needs.
#include "transport/tcpip/icmp.hpp"

namespace weft::tcpip {
namespace {

constexpr std::size_t header_size = 8;
constexpr std::size_t quoted_payload_size = 8;
constexpr std::byte echo_reply{0};
constexpr std::byte destination_unreachable{3};
constexpr std::byte echo_request{8};

std::optional<Unreachable> parse_unreachable(ByteView message, Ip our_address) {
    const ByteView quote = message.subspan(header_size);
    const auto sent = Ipv4Header::parse(quote);
    if (!sent || sent->source != our_address || quote.size() < sent->header_length + quoted_payload_size) {
        return std::nullopt;
    }
    const ByteView upper = quote.subspan(sent->header_length);
    return Unreachable{.code = static_cast<Unreachable::Code>(message[1]),
                       .next_hop_mtu = load_be<std::uint16_t>(message, 6),
                       .protocol = sent->protocol,
                       .local_port = load_be<std::uint16_t>(upper, 0),
                       .remote = {sent->destination, load_be<std::uint16_t>(upper, 2)},
                       .seq = {load_be<std::uint32_t>(upper, 4)}};
}

}  // namespace

std::optional<Unreachable> Icmp::receive(const Ipv4Packet& packet, Instant now) {
    const ByteView message = packet.payload();
    if (message.size() < header_size || Checksum{}.add(message).field() != 0) return std::nullopt;
    if (message[0] == destination_unreachable) return parse_unreachable(message, config_.address);

    if (message[0] == echo_request) {
        // RFC 1122 §3.2.2.6: the data comes back whole, or cut to what we can send.
        const std::array<std::byte, 4> type_and_checksum{echo_reply};
        const ByteView rest = message.first(std::min(message.size(), config_.mtu - Ipv4Header::size));
        ipv4_.send({.destination = packet.header.source, .protocol = Ipv4Header::icmp}, type_and_checksum,
                   {rest.subspan(type_and_checksum.size())}, now);
    }
    return std::nullopt;
}

void Icmp::report_closed_port(const Ipv4Packet& packet, Instant now) {
    const std::array<std::byte, header_size> header{destination_unreachable,
                                                    static_cast<std::byte>(Unreachable::Code::port)};
    const std::size_t quoted =
        std::min(packet.bytes.size(), packet.header.header_length + quoted_payload_size);
    ipv4_.send({.destination = packet.header.source, .protocol = Ipv4Header::icmp}, header,
               {packet.bytes.first(quoted)}, now);
}

}  // namespace weft::tcpip
