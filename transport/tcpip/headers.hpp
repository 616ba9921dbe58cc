// The wire formats of Ethernet and ARP. Those of IP, UDP and TCP are in core/network/.
#pragma once

#include "transport/tcpip/link.hpp"

namespace weft::tcpip {

inline constexpr Mac broadcast_mac{std::byte{0xff}, std::byte{0xff}, std::byte{0xff},
                                   std::byte{0xff}, std::byte{0xff}, std::byte{0xff}};

struct EthernetHeader {  // RFC 894
    static constexpr std::size_t size = 14;
    static constexpr std::uint16_t ipv4 = 0x0800;
    static constexpr std::uint16_t arp = 0x0806;

    Mac destination{};
    Mac source{};
    std::uint16_t type = 0;

    static std::optional<EthernetHeader> parse(ByteView bytes);
    void emit(MutableBytes out) const;
};

// IEEE 802.1Q: the tag stands between a frame's addresses and its type. Id 0 gives only a priority.
struct VlanTag {
    static constexpr std::size_t offset = 12;
    static constexpr std::size_t size = 4;
    static constexpr std::uint16_t type = 0x8100;

    std::uint16_t id = 0;

    static std::optional<VlanTag> parse(ByteView frame);
    [[nodiscard]] std::array<std::byte, size> bytes() const;
};

struct ArpMessage {  // RFC 826, for IPv4 on Ethernet
    static constexpr std::size_t size = 28;
    static constexpr std::uint16_t request = 1;
    static constexpr std::uint16_t reply = 2;

    std::uint16_t operation = 0;
    Mac sender_mac{};
    Ip sender{};
    Mac target_mac{};
    Ip target{};

    static std::optional<ArpMessage> parse(ByteView bytes);
    void emit(MutableBytes out) const;
};

}  // namespace weft::tcpip
