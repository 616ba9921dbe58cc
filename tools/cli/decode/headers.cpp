#include "tools/cli/decode/headers.hpp"

#include <algorithm>

#include "core/network/ip_headers.hpp"

namespace weft::decode {
namespace {

std::optional<std::size_t> find_ip_behind(ByteView frame, std::size_t type_at, std::size_t header_size) {
    while (frame.size() > header_size) {
        const auto type = load_be<std::uint16_t>(frame, type_at);
        if (type == 0x0800 || type == 0x86dd) return header_size;
        if (type != 0x8100 && type != 0x88a8 && type != 0x9100) break;
        type_at = header_size + 2;  // The next type follows a VLAN tag.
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

struct IpLayer {
    Path path;
    unsigned protocol = 0;
    std::size_t header_size = 0;
    std::size_t size = 0;  // This includes the header.
};

// Segmentation offload can leave a packet's length 0, and `size_on_wire` then takes its place. A fragment
// other than the first is passed over.
std::optional<IpLayer> parse_ip(ByteView bytes, std::size_t size_on_wire) {
    if (const auto ipv4 = Ipv4Header::parse(bytes, size_on_wire)) {
        if (ipv4->fragment_offset != 0) return std::nullopt;
        const Path path{Address::from_bytes(bytes.subspan(12, 4)), Address::from_bytes(bytes.subspan(16, 4))};
        return IpLayer{path, ipv4->protocol, ipv4->header_length, ipv4->total_length};
    }
    const auto ipv6 = Ipv6Header::parse(bytes);
    if (!ipv6) return std::nullopt;
    IpLayer ip{ipv6->path, ipv6->next_header, Ipv6Header::size,
               ipv6->payload_length != 0 ? Ipv6Header::size + ipv6->payload_length : size_on_wire};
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
    if (!ip_at || packet.bytes.size() < *ip_at) return std::nullopt;
    ByteView bytes = packet.bytes.subspan(*ip_at);
    const auto ip = parse_ip(bytes, std::max(packet.size, packet.bytes.size()) - *ip_at);
    if (!ip || (ip->protocol != IPPROTO_TCP && ip->protocol != IPPROTO_UDP)) return std::nullopt;

    // Ethernet pads short frames, so IP's length is the one that counts.
    bytes = bytes.first(std::min(bytes.size(), ip->size));
    const ByteView transport = bytes.subspan(std::min(bytes.size(), ip->header_size));
    Segment segment{ip->protocol == IPPROTO_TCP, ip->path.source, ip->path.destination};
    segment.ip_size = ip->header_size;
    // A TCP header begins with the same two ports as a UDP header.
    const auto udp = UdpHeader::parse(transport);
    if (!udp) return std::nullopt;
    segment.source.port = udp->source_port;
    segment.destination.port = udp->destination_port;

    std::size_t header_size = UdpHeader::size;
    std::size_t transport_size = udp->length;
    if (segment.is_tcp) {
        if (transport.size() < TcpHeader::min_size) return std::nullopt;
        header_size = segment.tcp.read_fixed_part(transport);
        transport_size = ip->size - ip->header_size;
        // What a reset carries is not part of the stream.
        if (header_size < TcpHeader::min_size || segment.tcp.rst) return std::nullopt;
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
    const ByteView header = headers.subspan(ip_size);
    const Path path{source, destination};
    const std::uint16_t without_length = Checksum::of_pseudo_header(path, IPPROTO_TCP, 0).sum();
    Checksum checksum = Checksum::of_pseudo_header(path, IPPROTO_TCP, header.size() + size);
    const auto carried = load_be<std::uint16_t>(header, TcpHeader::checksum_offset);
    if (carried == 0 || carried == without_length || carried == checksum.sum()) return false;
    return checksum.add(header).add(payload).field() != 0;
}

}  // namespace weft::decode
