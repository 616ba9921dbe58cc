// The IPv4, IPv6 and UDP headers, for the TCP/IP stack, RoCE's ICRC, the trace and the decoder. They are
// defined inline because the ICRC emits them for every packet.
#pragma once

#include <algorithm>

#include "core/network/checksum.hpp"

namespace weft {

struct Ipv4Header {                          // RFC 791 §3.1
    static constexpr std::size_t size = 20;  // Options are skipped, and never sent.
    static constexpr std::size_t id_offset = 4;
    static constexpr std::size_t checksum_offset = 10;
    static constexpr std::uint16_t dont_fragment = 0x4000;
    static constexpr std::uint8_t icmp = 1;
    static constexpr std::uint8_t tcp = 6;
    static constexpr std::uint8_t udp = 17;

    Ip source{};
    Ip destination{};
    std::uint8_t protocol = 0;
    std::uint8_t type_of_service = 0;
    std::uint8_t time_to_live = Path::default_hop_limit;
    std::uint16_t id = 0;  // RFC 6864 §4.1: any will do, as all that we send has Don't Fragment set.
    std::size_t header_length = size;
    std::size_t total_length = 0;
    bool more_fragments = false;
    std::uint16_t fragment_offset = 0;

    // This checks neither the checksum nor that `total_length` bytes are there: ICMP quotes only the start.
    // In a capture, segmentation offload can leave the length 0. `length_if_zero` then takes its place.
    static std::optional<Ipv4Header> parse(ByteView bytes, std::size_t length_if_zero = 0) {
        if (bytes.size() < size || bytes[0] >> 4 != std::byte{4}) return std::nullopt;
        const std::size_t length = load_be<std::uint16_t>(bytes, 2);
        const auto fragment = load_be<std::uint16_t>(bytes, 6);
        const Ipv4Header header{.source = Ip{load_be<std::uint32_t>(bytes, 12)},
                                .destination = Ip{load_be<std::uint32_t>(bytes, 16)},
                                .protocol = load_be<std::uint8_t>(bytes, 9),
                                .type_of_service = load_be<std::uint8_t>(bytes, 1),
                                .time_to_live = load_be<std::uint8_t>(bytes, 8),
                                .id = load_be<std::uint16_t>(bytes, id_offset),
                                .header_length = (std::to_integer<std::size_t>(bytes[0]) & 0xf) * 4,
                                .total_length = length != 0 ? length : length_if_zero,
                                .more_fragments = (fragment & 0x2000) != 0,
                                .fragment_offset = static_cast<std::uint16_t>(fragment & 0x1fff)};
        if (header.header_length < size || header.header_length > std::min(bytes.size(), header.total_length))
            return std::nullopt;
        return header;
    }

    // The ICRC masks the checksum, so it saves the time with `with_checksum` false. The field is then 0.
    void emit(MutableBytes out, bool with_checksum = true) const {
        store_be<std::uint8_t>(out, 0, 0x45);
        store_be(out, 1, type_of_service);
        store_be(out, 2, static_cast<std::uint16_t>(total_length));
        store_be(out, id_offset, id);
        store_be(out, 6, dont_fragment);
        store_be(out, 8, time_to_live);
        store_be(out, 9, protocol);
        store_be<std::uint16_t>(out, checksum_offset, 0);
        store_be(out, 12, static_cast<std::uint32_t>(source));
        store_be(out, 16, static_cast<std::uint32_t>(destination));
        if (with_checksum) store_be(out, checksum_offset, Checksum{}.add(out.first(size)).field());
    }
};

struct Ipv6Header {  // RFC 8200 §3
    static constexpr std::size_t size = 40;

    Path path;  // The header holds all of it but the ports.
    std::uint8_t next_header = 0;
    std::size_t payload_length = 0;

    static std::optional<Ipv6Header> parse(ByteView bytes) {
        if (bytes.size() < size || bytes[0] >> 4 != std::byte{6}) return std::nullopt;
        const Path path{Address::from_bytes(bytes.subspan(8, 16)), Address::from_bytes(bytes.subspan(24, 16)),
                        static_cast<std::uint8_t>(load_be<std::uint16_t>(bytes, 0) >> 4),
                        load_be<std::uint8_t>(bytes, 7)};
        return Ipv6Header{path, load_be<std::uint8_t>(bytes, 6), load_be<std::uint16_t>(bytes, 4)};
    }

    void emit(MutableBytes out) const {
        store_be(out, 0, 6U << 28 | std::uint32_t{path.traffic_class} << 20);
        store_be(out, 4, static_cast<std::uint16_t>(payload_length));
        store_be(out, 6, next_header);
        store_be(out, 7, path.hop_limit);
        copy_bytes(out.subspan(8), path.source.ip);
        copy_bytes(out.subspan(24), path.destination.ip);
    }
};

inline std::size_t ip_header_size(const Path& path) {
    return path.destination.family == Address::Family::ipv6 ? Ipv6Header::size : Ipv4Header::size;
}

// Emits the header of the path's IP version. `id` and `with_checksum` matter only to IPv4.
inline void emit_ip_header(MutableBytes out, const Path& path, std::uint8_t protocol,
                           std::size_t payload_size, std::uint16_t id, bool with_checksum = true) {
    if (ip_header_size(path) == Ipv6Header::size) return Ipv6Header{path, protocol, payload_size}.emit(out);
    const Ipv4Header header{
        ip_of(path.source), ip_of(path.destination),        protocol, path.traffic_class, path.hop_limit, id,
        Ipv4Header::size,   Ipv4Header::size + payload_size};
    header.emit(out, with_checksum);
}

struct UdpHeader {  // RFC 768
    static constexpr std::size_t size = 8;
    static constexpr std::size_t checksum_offset = 6;

    std::uint16_t source_port = 0;
    std::uint16_t destination_port = 0;
    std::size_t length = 0;

    static std::optional<UdpHeader> parse(ByteView bytes) {
        if (bytes.size() < size) return std::nullopt;
        return UdpHeader{load_be<std::uint16_t>(bytes, 0), load_be<std::uint16_t>(bytes, 2),
                         load_be<std::uint16_t>(bytes, 4)};
    }

    // The checksum is left 0.
    void emit(MutableBytes out) const {
        store_be(out, 0, source_port);
        store_be(out, 2, destination_port);
        store_be(out, 4, static_cast<std::uint16_t>(length));
        store_be<std::uint16_t>(out, checksum_offset, 0);
    }
};

}  // namespace weft
