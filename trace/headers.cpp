#include "trace/headers.hpp"

#include "trace/checksum.hpp"

namespace weft::trace {
namespace {

constexpr std::size_t ethernet_size = 14;
constexpr std::size_t udp_header_size = 8;
constexpr std::size_t tcp_header_size = 20;

std::uint16_t checksum_field(std::uint64_t sum) { return static_cast<std::uint16_t>(~folded(sum)); }

}  // namespace

MutableBytes Packet::begin(Mark mark, const Path& path, std::uint16_t ip_id, std::uint8_t protocol,
                           std::size_t header_size, ByteView payload) {
    const bool ipv4 = path.destination.family != Address::Family::ipv6;
    const std::size_t address_size = ipv4 ? 4 : 16;
    const std::size_t length = header_size + payload.size();
    mark.emit(headers_);
    store_be<std::uint16_t>(headers_, Mark::size, ipv4 ? 0x0800 : 0x86dd);

    const MutableBytes ip = std::span{headers_}.subspan(ethernet_size, ipv4 ? 20 : 40);
    const MutableBytes addresses = ip.last(2 * address_size);
    copy_bytes(addresses, std::span{path.source.ip}.first(address_size));
    copy_bytes(addresses.last(address_size), std::span{path.destination.ip}.first(address_size));
    if (ipv4) {
        constexpr std::uint16_t dont_fragment = 0x4000;
        store_be<std::uint8_t>(ip, 0, 0x45);
        store_be(ip, 1, path.traffic_class);
        store_be(ip, 2, static_cast<std::uint16_t>(ip.size() + length));
        store_be(ip, 4, ip_id);
        store_be(ip, 6, dont_fragment);
        store_be(ip, 8, path.hop_limit);
        store_be(ip, 9, protocol);
        store_be(ip, 10, checksum_field(sum_of(ip)));
    } else {
        store_be(ip, 0, 6U << 28 | std::uint32_t{path.traffic_class} << 20);
        store_be(ip, 4, static_cast<std::uint16_t>(length));
        store_be(ip, 6, protocol);
        store_be(ip, 7, path.hop_limit);
    }

    pseudo_header_sum_ = sum_of(addresses) + protocol + length;
    payload_ = payload;
    size_ = ethernet_size + ip.size() + header_size;
    const MutableBytes header = std::span{headers_}.first(size_).last(header_size);
    store_be(header, 0, path.source.port);
    store_be(header, 2, path.destination.port);
    return header;
}

std::uint16_t Packet::checksum(ByteView header) const {
    return checksum_field(pseudo_header_sum_ + sum_of(header) + sum_of(payload_));
}

Packet Packet::udp(Mark mark, const Path& path, std::uint16_t ip_id, ByteView payload) {
    Packet packet;
    const MutableBytes header = packet.begin(mark, path, ip_id, IPPROTO_UDP, udp_header_size, payload);
    store_be(header, 4, static_cast<std::uint16_t>(udp_header_size + payload.size()));
    const std::uint16_t checksum = packet.checksum(header);
    store_be<std::uint16_t>(header, 6, checksum != 0 ? checksum : 0xffff);  // RFC 768: 0 means none.
    return packet;
}

Packet TcpConversation::segment(End from, Mark mark, Flags flags, ByteView payload) {
    const Path path = from == End::client ? to_server_ : to_server_.reversed();
    const bool opens = (flags & syn) != 0;
    const std::size_t size = tcp_header_size + (opens ? 4 : 0);
    std::uint32_t& sequence = next_sequence(from);

    Packet packet;
    const MutableBytes header = packet.begin(mark, path, 0, IPPROTO_TCP, size, payload);
    store_be(header, 4, sequence);
    if (flags != syn) store_be(header, 8, next_sequence(other(from)));
    store_be(header, 12, static_cast<std::uint16_t>(size / 4 << 12 | flags));
    store_be<std::uint16_t>(header, 14, 0xffff);
    // RFC 7323 §2.2: the largest window scale, so that no reader takes the window to be full.
    if (opens) store_be<std::uint32_t>(header, tcp_header_size, 0x01'03'03'0e);
    store_be(header, 16, packet.checksum(header));
    sequence += static_cast<std::uint32_t>(payload.size()) + (opens || flags == fin ? 1 : 0);
    return packet;
}

}  // namespace weft::trace
