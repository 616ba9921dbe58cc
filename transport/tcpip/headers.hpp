// The wire formats of Ethernet, ARP, IPv4 and UDP.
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

struct Ipv4Header {                          // RFC 791 §3.1
    static constexpr std::size_t size = 20;  // Options are skipped, and never sent.
    static constexpr std::uint8_t icmp = 1;
    static constexpr std::uint8_t tcp = 6;
    static constexpr std::uint8_t udp = 17;

    Ip source{};
    Ip destination{};
    std::uint8_t protocol = 0;
    std::uint8_t type_of_service = 0;
    std::uint8_t time_to_live = 64;
    std::uint16_t id = 0;  // RFC 6864 §4.1: any will do, as all that we send has Don't Fragment set.
    std::size_t header_length = size;
    std::size_t total_length = 0;
    bool fragment = false;

    // Checks neither the checksum nor that `total_length` bytes are there: ICMP quotes only the start.
    static std::optional<Ipv4Header> parse(ByteView bytes);
    void emit(MutableBytes out) const;
};

struct UdpHeader {  // RFC 768
    static constexpr std::size_t size = 8;
    static constexpr std::size_t checksum_offset = 6;

    std::uint16_t source_port = 0;
    std::uint16_t destination_port = 0;
    std::size_t length = 0;

    static std::optional<UdpHeader> parse(ByteView bytes);
    void emit(MutableBytes out) const;
};

}  // namespace weft::tcpip
