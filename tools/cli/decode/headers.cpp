#include "tools/cli/decode/headers.hpp"

#include <algorithm>

#include "trace/checksum.hpp"

namespace weft::decode {
namespace {

constexpr std::size_t ipv4_size = 20;
constexpr std::size_t ipv6_size = 40;
constexpr std::size_t tcp_size = 20;
constexpr std::size_t udp_size = 8;
constexpr std::size_t tcp_checksum_at = 16;

std::optional<std::size_t> find_ip_behind(ByteView frame, std::size_t type_at, std::size_t header_size) {
    while (frame.size() > header_size) {
        const auto type = load_be<std::uint16_t>(frame, type_at);
        if (type == 0x0800 || type == 0x86dd) return header_size;
        if (type != 0x8100 && type != 0x88a8 && type != 0x9100) break;
        type_at = header_size + 2;  // A VLAN tag, and the next type.
        header_size += 4;
    }
    return std::nullopt;
}

std::optional<std::size_t> find_ip(const Packet& packet) {
    switch (packet.link) {
        case Link::ethernet: return find_ip_behind(packet.bytes, 12, 14);
        case Link::linux_cooked: return find_ip_behind(packet.bytes, 14, 16);
        case Link::linux_cooked_2: return find_ip_behind(packet.bytes, 0, 20);
        case Link::loopback: return 4;
        case Link::raw_ip: return 0;
    }
    return std::nullopt;
}

struct Ip {
    Address source;
    Address destination;
    unsigned protocol = 0;
    std::size_t header_size = 0;
    std::size_t size = 0;  // With the header. Segmentation offload can leave it 0.
};

Address address_in(ByteView bytes) {
    Address address{.family = bytes.size() == 4 ? Address::Family::ipv4 : Address::Family::ipv6};
    copy_bytes(address.ip, bytes);
    return address;
}

// In both versions, a fragment other than the first is passed over.
std::optional<Ip> parse_ipv4(ByteView bytes) {
    constexpr unsigned fragment_offset = 0x1fff;
    const std::size_t header_size = std::size_t{4} * (load_be<std::uint8_t>(bytes, 0) & 0xf);
    if (header_size < ipv4_size || (load_be<std::uint16_t>(bytes, 6) & fragment_offset) != 0) {
        return std::nullopt;
    }
    return Ip{address_in(bytes.subspan(12, 4)), address_in(bytes.subspan(16, 4)),
              load_be<std::uint8_t>(bytes, 9), header_size, load_be<std::uint16_t>(bytes, 2)};
}

std::optional<Ip> parse_ipv6(ByteView bytes) {
    if (bytes.size() < ipv6_size) return std::nullopt;
    const std::size_t payload_size = load_be<std::uint16_t>(bytes, 4);
    Ip ip{address_in(bytes.subspan(8, 16)), address_in(bytes.subspan(24, 16)),
          load_be<std::uint8_t>(bytes, 6), ipv6_size, payload_size == 0 ? 0 : ipv6_size + payload_size};
    while (ip.protocol == IPPROTO_HOPOPTS || ip.protocol == IPPROTO_ROUTING ||
           ip.protocol == IPPROTO_DSTOPTS || ip.protocol == IPPROTO_FRAGMENT) {
        if (bytes.size() < ip.header_size + 8) return std::nullopt;
        const ByteView extension = bytes.subspan(ip.header_size);
        const bool is_fragment = ip.protocol == IPPROTO_FRAGMENT;
        if (is_fragment && load_be<std::uint16_t>(extension, 2) >> 3 != 0) return std::nullopt;
        ip.protocol = load_be<std::uint8_t>(extension, 0);
        ip.header_size += is_fragment ? 8 : 8 + std::size_t{8} * load_be<std::uint8_t>(extension, 1);
    }
    return ip;
}

}  // namespace

std::optional<Segment> Segment::parse(const Packet& packet) {
    const auto ip_at = find_ip(packet);
    if (!ip_at || packet.bytes.size() < *ip_at + ipv4_size) return std::nullopt;
    ByteView bytes = packet.bytes.subspan(*ip_at);
    const unsigned version = load_be<std::uint8_t>(bytes, 0) >> 4;
    const auto ip = version == 4 ? parse_ipv4(bytes) : version == 6 ? parse_ipv6(bytes) : std::nullopt;
    if (!ip || (ip->protocol != IPPROTO_TCP && ip->protocol != IPPROTO_UDP)) return std::nullopt;

    // Ethernet pads short frames, so IP's length is the one that counts.
    const std::size_t size = ip->size != 0 ? ip->size : std::max(packet.size, packet.bytes.size()) - *ip_at;
    bytes = bytes.first(std::min(bytes.size(), size));
    const bool is_tcp = ip->protocol == IPPROTO_TCP;
    if (bytes.size() < ip->header_size + (is_tcp ? tcp_size : udp_size)) return std::nullopt;
    const ByteView transport = bytes.subspan(ip->header_size);
    Segment segment{.is_tcp = is_tcp,
                    .source = ip->source.with_port(load_be<std::uint16_t>(transport, 0)),
                    .destination = ip->destination.with_port(load_be<std::uint16_t>(transport, 2)),
                    .ip_size = ip->header_size};

    std::size_t header_size = udp_size;
    std::size_t transport_size = load_be<std::uint16_t>(transport, 4);
    if (is_tcp) {
        const unsigned flags = load_be<std::uint8_t>(transport, 13);
        header_size = std::size_t{4} * (load_be<std::uint8_t>(transport, 12) >> 4);
        transport_size = size - ip->header_size;
        // What a reset carries is not part of the stream.
        if (header_size < tcp_size || (flags & 0x04) != 0) return std::nullopt;
        segment.sequence = load_be<std::uint32_t>(transport, 4);
        if ((flags & 0x10) != 0) segment.acknowledged = load_be<std::uint32_t>(transport, 8);
        segment.syn = (flags & 0x02) != 0;
        segment.fin = (flags & 0x01) != 0;
    }
    if (transport_size < header_size) return std::nullopt;
    segment.size = transport_size - header_size;
    segment.headers = bytes.first(std::min(bytes.size(), ip->header_size + header_size));
    segment.payload = bytes.subspan(segment.headers.size());
    segment.payload = segment.payload.first(std::min(segment.payload.size(), segment.size));
    return segment;
}

bool Segment::has_wrong_tcp_checksum() const {
    if (made_up || size == 0 || payload.size() != size) return false;
    const ByteView tcp = headers.subspan(ip_size);
    using trace::folded, trace::sum_of;
    const std::uint16_t addresses = folded(IPPROTO_TCP + sum_of(source.ip) + sum_of(destination.ip));
    const std::uint16_t pseudo_header = folded(addresses + tcp.size() + size);
    const auto carried = load_be<std::uint16_t>(tcp, tcp_checksum_at);
    if (carried == 0 || carried == addresses || carried == pseudo_header) return false;
    return folded(pseudo_header + sum_of(tcp) + sum_of(payload)) != 0xffff;
}

}  // namespace weft::decode
