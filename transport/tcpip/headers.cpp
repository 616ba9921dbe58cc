// Field offsets of Ethernet, ARP, IPv4 and UDP.
#include "transport/tcpip/headers.hpp"

#include "transport/tcpip/checksum.hpp"

namespace weft::tcpip {
namespace {

// ARP's first six bytes: Ethernet, IPv4, and the lengths of their addresses.
constexpr std::uint32_t arp_address_kinds = 0x0001'0800;
constexpr std::uint16_t arp_address_lengths = 0x0604;

constexpr std::uint16_t dont_fragment = 0x4000;
constexpr std::uint16_t more_fragments_and_offset = 0x3fff;

Mac load_mac(ByteView bytes, std::size_t offset) {
    Mac mac;
    copy_bytes(mac, bytes.subspan(offset, mac.size()));
    return mac;
}

Ip load_ip(ByteView bytes, std::size_t offset) { return Ip{load_be<std::uint32_t>(bytes, offset)}; }

void store_ip(MutableBytes out, std::size_t offset, Ip ip) {
    store_be(out, offset, static_cast<std::uint32_t>(ip));
}

}  // namespace

std::optional<EthernetHeader> EthernetHeader::parse(ByteView bytes) {
    if (bytes.size() < size) return std::nullopt;
    return EthernetHeader{load_mac(bytes, 0), load_mac(bytes, 6), load_be<std::uint16_t>(bytes, 12)};
}

void EthernetHeader::emit(MutableBytes out) const {
    copy_bytes(out, destination);
    copy_bytes(out.subspan(6), source);
    store_be(out, 12, type);
}

std::optional<ArpMessage> ArpMessage::parse(ByteView bytes) {
    if (bytes.size() < size || load_be<std::uint32_t>(bytes, 0) != arp_address_kinds ||
        load_be<std::uint16_t>(bytes, 4) != arp_address_lengths) {
        return std::nullopt;
    }
    return ArpMessage{.operation = load_be<std::uint16_t>(bytes, 6),
                      .sender_mac = load_mac(bytes, 8),
                      .sender = load_ip(bytes, 14),
                      .target_mac = load_mac(bytes, 18),
                      .target = load_ip(bytes, 24)};
}

void ArpMessage::emit(MutableBytes out) const {
    store_be(out, 0, arp_address_kinds);
    store_be(out, 4, arp_address_lengths);
    store_be(out, 6, operation);
    copy_bytes(out.subspan(8), sender_mac);
    store_ip(out, 14, sender);
    copy_bytes(out.subspan(18), target_mac);
    store_ip(out, 24, target);
}

std::optional<Ipv4Header> Ipv4Header::parse(ByteView bytes) {
    if (bytes.size() < size) return std::nullopt;
    const std::size_t version_and_words = load_be<std::uint8_t>(bytes, 0);
    const Ipv4Header header{.source = load_ip(bytes, 12),
                            .destination = load_ip(bytes, 16),
                            .protocol = load_be<std::uint8_t>(bytes, 9),
                            .type_of_service = load_be<std::uint8_t>(bytes, 1),
                            .time_to_live = load_be<std::uint8_t>(bytes, 8),
                            .id = load_be<std::uint16_t>(bytes, 4),
                            .header_length = (version_and_words & 0xf) * 4,
                            .total_length = load_be<std::uint16_t>(bytes, 2),
                            .fragment = (load_be<std::uint16_t>(bytes, 6) & more_fragments_and_offset) != 0};
    if (version_and_words >> 4 != 4 || header.header_length < size ||
        header.header_length > std::min(bytes.size(), header.total_length)) {
        return std::nullopt;
    }
    return header;
}

void Ipv4Header::emit(MutableBytes out) const {
    store_be<std::uint8_t>(out, 0, 0x45);
    store_be(out, 1, type_of_service);
    store_be(out, 2, static_cast<std::uint16_t>(total_length));
    store_be(out, 4, id);
    store_be(out, 6, dont_fragment);
    store_be(out, 8, time_to_live);
    store_be(out, 9, protocol);
    store_be<std::uint16_t>(out, 10, 0);
    store_ip(out, 12, source);
    store_ip(out, 16, destination);
    store_be(out, 10, Checksum{}.add(out.first(size)).field());
}

std::optional<UdpHeader> UdpHeader::parse(ByteView bytes) {
    if (bytes.size() < size) return std::nullopt;
    return UdpHeader{load_be<std::uint16_t>(bytes, 0), load_be<std::uint16_t>(bytes, 2),
                     load_be<std::uint16_t>(bytes, 4)};
}

void UdpHeader::emit(MutableBytes out) const {
    store_be(out, 0, source_port);
    store_be(out, 2, destination_port);
    store_be(out, 4, static_cast<std::uint16_t>(length));
    store_be<std::uint16_t>(out, checksum_offset, 0);
}

}  // namespace weft::tcpip
