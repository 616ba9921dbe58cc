#include "tools/cli/decode/tunnels.hpp"

#include <bit>

#include "core/network/ip_headers.hpp"

namespace weft::decode {
namespace {

constexpr std::uint16_t vxlan_port = 4789;
constexpr std::uint16_t linux_vxlan_port = 8472;  // Linux uses it unless it is given `dstport`.
constexpr std::uint16_t geneve_port = 6081;

// GRE and Geneve name their payload by an EtherType.
std::optional<Tunnel> carrying(std::uint16_t type, std::string_view name, std::size_t header_size) {
    constexpr std::uint16_t transparent_bridging = 0x6558;
    if (type == transparent_bridging) return Tunnel{name, Link::ethernet, header_size};
    if (type == 0x0800 || type == 0x86dd) return Tunnel{name, Link::raw_ip, header_size};
    return std::nullopt;
}

// draft-foschiano-erspan-03. The version is 1 in type II, and 2 in type III.
std::optional<Tunnel> parse_erspan(ByteView bytes, std::size_t at) {
    constexpr unsigned ethernet_frame = 0;
    constexpr unsigned ip_packet = 2;
    if (bytes.size() < at + 12) return std::nullopt;
    const unsigned version = load_be<std::uint8_t>(bytes, at) >> 4;
    if (version == 1) return Tunnel{"ERSPAN II", Link::ethernet, at + 8};
    const unsigned flags = load_be<std::uint16_t>(bytes, at + 10);
    const unsigned frame_type = flags >> 10 & 0x1f;
    if (version != 2 || (frame_type != ethernet_frame && frame_type != ip_packet)) return std::nullopt;
    const bool has_subheader = (flags & 1) != 0;
    return Tunnel{"ERSPAN III", frame_type == ip_packet ? Link::raw_ip : Link::ethernet,
                  at + (has_subheader ? 20 : 12)};
}

// RFC 2784 §2 and RFC 2890 §2: a checksum, a key and a sequence number each add a word.
std::optional<Tunnel> parse_gre(ByteView bytes) {
    constexpr unsigned has_sequence = 0x1000;
    constexpr unsigned optional_words = 0x8000 | 0x2000 | has_sequence;
    constexpr unsigned routing_and_version = 0x4007;
    constexpr std::uint16_t erspan_1_or_2 = 0x88be;
    constexpr std::uint16_t erspan_3 = 0x22eb;
    if (bytes.size() < 4) return std::nullopt;
    const unsigned flags = load_be<std::uint16_t>(bytes, 0);
    const auto type = load_be<std::uint16_t>(bytes, 2);
    if ((flags & routing_and_version) != 0) return std::nullopt;
    const std::size_t size = 4 + std::size_t{4} * std::popcount(flags & optional_words);
    // Type I has no header of its own, and only the missing sequence number tells it from type II.
    if (type == erspan_1_or_2 && (flags & has_sequence) == 0) return Tunnel{"ERSPAN I", Link::ethernet, size};
    if (type == erspan_1_or_2 || type == erspan_3) return parse_erspan(bytes, size);
    return carrying(type, "GRE", size);
}

std::optional<Tunnel> parse_overlay(ByteView bytes) {
    constexpr std::size_t size = UdpHeader::size + 8;
    const auto udp = UdpHeader::parse(bytes);
    if (!udp || bytes.size() < size) return std::nullopt;
    const unsigned first = load_be<std::uint8_t>(bytes, UdpHeader::size);
    // RFC 7348 §5: the I flag must be set.
    if ((udp->destination_port == vxlan_port || udp->destination_port == linux_vxlan_port) &&
        (first & 0x08) != 0) {
        return Tunnel{"VXLAN", Link::ethernet, size};
    }
    // RFC 8926 §3.4: version 0, and the length of the options in words.
    if (udp->destination_port != geneve_port || first >> 6 != 0) return std::nullopt;
    return carrying(load_be<std::uint16_t>(bytes, UdpHeader::size + 2), "Geneve",
                    size + std::size_t{4} * first);
}

}  // namespace

std::optional<Tunnel> Tunnel::parse(unsigned protocol, ByteView bytes) {
    if (protocol == IPPROTO_GRE) return parse_gre(bytes);
    return protocol == IPPROTO_UDP ? parse_overlay(bytes) : std::nullopt;
}

}  // namespace weft::decode
