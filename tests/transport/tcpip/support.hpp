// What both the scripted tests and the simulator need: hosts' configurations, and a user of a connection.
#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "transport/tcpip/stack.hpp"

namespace weft::tcpip::test {

using namespace std::chrono_literals;
using Bytes = std::vector<std::byte>;
using State = Connection::State;

inline constexpr std::size_t ip_offset = EthernetHeader::size;
inline constexpr std::size_t upper_offset = ip_offset + Ipv4Header::size;

constexpr Ip host_ip(std::uint32_t number) { return Ip{0xc000'0200 + number}; }  // 192.0.2.0/24
constexpr Mac host_mac(std::uint8_t number) { return {std::byte{2}, {}, {}, {}, {}, std::byte{number}}; }

inline Config host_config(std::uint8_t number) {
    return {.mac = host_mac(number), .address = host_ip(number), .secret = {number}};
}

// RFC 1071's definition, a byte at a time.
inline std::uint16_t plain_checksum(ByteView bytes, std::uint64_t total = 0) {
    for (std::size_t i = 0; i < bytes.size(); ++i)
        total += std::to_integer<unsigned>(bytes[i]) << (i % 2 == 0 ? 8 : 0);
    while (total > 0xffff) total = (total & 0xffff) + (total >> 16);
    return static_cast<std::uint16_t>(~total);
}

inline Bytes flatten(const Packet& packet) {
    Bytes frame(packet.size());
    copy_bytes(frame, packet.headers);
    packet.payload.copy_to(MutableBytes{frame}.subspan(packet.headers.size()));
    return frame;
}

inline std::optional<Segment> segment_in(ByteView frame) {
    if (load_be<std::uint16_t>(frame, 12) != EthernetHeader::ipv4) return std::nullopt;
    if (load_be<std::uint8_t>(frame, ip_offset + 9) != Ipv4Header::tcp) return std::nullopt;
    return Segment::parse(frame.subspan(upper_offset));
}

struct User : transport::StreamEvents, Listener {
    std::shared_ptr<Connection> connection;
    Bytes received;
    bool connected = false;
    int drained = 0;
    std::optional<std::errc> closed;
    std::function<void()> after_receiving = [] {};

    void on_accepted(std::shared_ptr<Connection> accepted) override {
        connection = std::move(accepted);
        connection->set_events(this);
        connected = true;
    }
    void on_connected() override { connected = true; }
    void on_received(ByteView bytes) override {
        EXPECT_FALSE(closed);
        received.insert(received.end(), bytes.begin(), bytes.end());
        after_receiving();
    }
    void on_drained() override { ++drained; }
    void on_closed(std::errc reason) override {
        EXPECT_FALSE(closed);
        closed = reason;
    }
};

}  // namespace weft::tcpip::test
