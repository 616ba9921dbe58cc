#include "transport/tcpip/headers.hpp"

namespace weft::tcpip {
namespace {

// ARP's first six bytes: Ethernet, IPv4, and the lengths of their addresses.
constexpr std::uint32_t arp_address_kinds = 0x0001'0800;
constexpr std::uint16_t arp_address_lengths = 0x0604;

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

std::optional<VlanTag> VlanTag::parse(ByteView frame) {
    constexpr std::uint16_t id_bits = 0x0fff;
    if (frame.size() < EthernetHeader::size + size || load_be<std::uint16_t>(frame, offset) != type)
        return std::nullopt;
    return VlanTag{static_cast<std::uint16_t>(load_be<std::uint16_t>(frame, offset + 2) & id_bits)};
}

std::array<std::byte, VlanTag::size> VlanTag::bytes() const {
    std::array<std::byte, size> out{};
    store_be(out, 0, type);
    store_be(out, 2, id);
    return out;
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

}  // namespace weft::tcpip
