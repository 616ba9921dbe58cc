#include "tools/cli/decode/headers.hpp"

#include <algorithm>

#include "core/network/ip_headers.hpp"
#include "tools/cli/decode/tunnels.hpp"

namespace weft::decode {
namespace {

constexpr std::size_t deepest_tunnel = 8;
constexpr Content unreadable{"cut or unknown headers"};
constexpr Content later_fragment{"IP fragments"};

Content content_of_ethertype(std::uint16_t type) {
    constexpr std::uint16_t least_ethertype = 0x0600;  // IEEE 802.3 has a length here.
    switch (type) {
        case 0x0806: return {"ARP"};
        case 0x8808: return {"Ethernet flow control"};
        case 0x8847: return {"MPLS"};
        case 0x88cc: return {"LLDP"};
        case 0x8915: return {"RoCEv1"};
        default: return type < least_ethertype ? Content{"LLC"} : Content{"EtherType {:#06x}", type};
    }
}

Content content_of_protocol(unsigned protocol) {
    switch (protocol) {
        case IPPROTO_ICMP:
        case IPPROTO_ICMPV6: return {"ICMP"};
        case IPPROTO_GRE: return {"cut or unknown GRE"};
        case IPPROTO_ESP: return {"IPsec"};
        default: return {"IP protocol {}", protocol};
    }
}

Result<std::size_t, Content> find_ip_behind(ByteView frame, std::size_t type_at, std::size_t header_size) {
    while (frame.size() > header_size) {
        const auto type = load_be<std::uint16_t>(frame, type_at);
        if (type == 0x0800 || type == 0x86dd) return header_size;
        if (type != 0x8100 && type != 0x88a8 && type != 0x9100) return failure(content_of_ethertype(type));
        type_at = header_size + 2;  // The next type follows a VLAN tag.
        header_size += 4;
    }
    return failure(unreadable);
}

Result<std::size_t, Content> find_ip(const Packet& packet) {
    switch (packet.link) {
        case Link::ethernet: return find_ip_behind(packet.bytes, 12, 14);
        case Link::linux_cooked: return find_ip_behind(packet.bytes, 14, 16);
        case Link::linux_cooked_2: return find_ip_behind(packet.bytes, 0, 20);
        case Link::loopback: return 4;
        case Link::raw_ip: break;
    }
    return 0;
}

struct IpLayer {
    Path path;
    unsigned protocol = 0;
    std::size_t header_size = 0;
    std::size_t size = 0;  // This includes the header.
    ByteView bytes;        // The packet, as far as it was captured.

    [[nodiscard]] ByteView after(std::size_t more) const {
        return bytes.subspan(std::min(bytes.size(), header_size + more));
    }
};

// Segmentation offload can leave a packet's length 0, and `size_on_wire` then takes its place. A fragment
// other than the first is passed over.
Result<IpLayer, Content> parse_ip(ByteView bytes, std::size_t size_on_wire) {
    if (const auto ipv4 = Ipv4Header::parse(bytes, size_on_wire)) {
        if (ipv4->fragment_offset != 0) return failure(later_fragment);
        const Path path{Address::from_bytes(bytes.subspan(12, 4)), Address::from_bytes(bytes.subspan(16, 4))};
        return IpLayer{path, ipv4->protocol, ipv4->header_length, ipv4->total_length};
    }
    const auto ipv6 = Ipv6Header::parse(bytes);
    if (!ipv6) return failure(unreadable);
    IpLayer ip{ipv6->path, ipv6->next_header, Ipv6Header::size,
               ipv6->payload_length != 0 ? Ipv6Header::size + ipv6->payload_length : size_on_wire};
    while (ip.protocol == IPPROTO_HOPOPTS || ip.protocol == IPPROTO_ROUTING ||
           ip.protocol == IPPROTO_DSTOPTS || ip.protocol == IPPROTO_FRAGMENT) {
        if (bytes.size() < ip.header_size + 8) return failure(unreadable);
        const ByteView extension = bytes.subspan(ip.header_size);
        const bool is_fragment = ip.protocol == IPPROTO_FRAGMENT;
        if (is_fragment && load_be<std::uint16_t>(extension, 2) >> 3 != 0) return failure(later_fragment);
        ip.protocol = load_be<std::uint8_t>(extension, 0);
        ip.header_size += is_fragment ? 8 : 8 + std::size_t{8} * load_be<std::uint8_t>(extension, 1);
    }
    return ip;
}

Result<IpLayer, Content> ip_layer_of(const Packet& packet) {
    const auto ip_at = find_ip(packet);
    if (!ip_at) return failure(ip_at.error());
    if (packet.bytes.size() < *ip_at) return failure(unreadable);
    const ByteView bytes = packet.bytes.subspan(*ip_at);
    auto ip = parse_ip(bytes, std::max(packet.size, packet.bytes.size()) - *ip_at);
    // Ethernet pads short frames, so IP's length is the one that counts.
    if (ip) ip->bytes = bytes.first(std::min(bytes.size(), ip->size));
    return ip;
}

Result<Segment, Content> segment_in(const IpLayer& ip) {
    if (ip.protocol != IPPROTO_TCP && ip.protocol != IPPROTO_UDP)
        return failure(content_of_protocol(ip.protocol));
    const ByteView transport = ip.after(0);
    Segment segment{ip.protocol == IPPROTO_TCP, ip.path.source, ip.path.destination};
    segment.ip_size = ip.header_size;
    // A TCP header begins with the same two ports as a UDP header.
    const auto udp = UdpHeader::parse(transport);
    if (!udp) return failure(unreadable);
    segment.source.port = udp->source_port;
    segment.destination.port = udp->destination_port;

    std::size_t header_size = UdpHeader::size;
    std::size_t transport_size = udp->length;
    if (segment.is_tcp) {
        if (transport.size() < TcpHeader::min_size) return failure(unreadable);
        header_size = segment.tcp.read_fixed_part(transport);
        transport_size = ip.size - ip.header_size;
        if (header_size < TcpHeader::min_size) return failure(unreadable);
        // What a reset carries is not part of the stream.
        if (segment.tcp.rst) return failure(segment.content());
    }
    if (transport_size < header_size) return failure(unreadable);
    segment.size = transport_size - header_size;
    segment.payload = ip.after(header_size);
    segment.headers = ip.bytes.first(ip.bytes.size() - segment.payload.size());
    segment.payload = segment.payload.first(std::min(segment.payload.size(), segment.size));
    return segment;
}

}  // namespace

Result<Segment, Content> Segment::parse(const Packet& packet, bool made_up) {
    Packet frame = packet;
    std::string_view within;
    const auto refuse = [&](const Content& content) {
        return failure(Content{content.name, content.number, within});
    };
    for (std::size_t depth = 0; depth <= deepest_tunnel; ++depth) {
        const auto ip = ip_layer_of(frame);
        if (!ip) return refuse(ip.error());
        if (const auto tunnel = made_up ? std::nullopt : Tunnel::parse(ip->protocol, ip->after(0))) {
            const std::size_t size = ip->size - std::min(ip->size, ip->header_size + tunnel->header_size);
            frame = {packet.time, tunnel->link, ip->after(tunnel->header_size), size};
            within = tunnel->name;
            continue;
        }
        auto segment = segment_in(*ip);
        if (!segment) return refuse(segment.error());
        segment->made_up = made_up;
        segment->tunnel = within;
        return segment;
    }
    return failure(Content{"tunnels more than {} deep", deepest_tunnel});
}

// The lower port is most often the service's.
Content Segment::content() const {
    return {is_tcp ? "TCP port {}" : "UDP port {}", std::min(source.port, destination.port), tunnel};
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
