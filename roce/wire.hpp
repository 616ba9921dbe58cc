// Reads and writes whole RoCEv2 datagrams: headers, payload, padding and ICRC.
#pragma once

#include "core/network/packet_batch.hpp"
#include "core/queues/queue_pair.hpp"
#include "roce/ip_ids.hpp"
#include "roce/packet.hpp"

namespace weft::roce {

// A packet that has passed the checks that need no QP.
struct Received {
    Packet packet;
    Path path;
    std::uint16_t ip_id = 0;
    std::size_t datagram_size = 0;
};

// Without `ids`, any IPv4 ID is accepted where the socket hides the real one.
Result<Received, Counter> read_datagram(const Arrival& arrival, ByteView datagram, IpIds* ids = nullptr,
                                        Instant now = {});

// The payload is copied before its CRC is taken, since an application may change it at any moment.
void write_datagram(PacketBatch& batch, const Path& path, const Packet& packet, const Gathered& payload = {});

// The 40 bytes that begin every UD receive: the IPv6 header, or the IPv4 header in the last 20.
using GlobalRouteHeader = std::array<std::byte, 40>;
GlobalRouteHeader global_route_header(const Received& received);

// The largest path MTU whose packets fit an IP MTU, or nothing if not even 256 bytes do.
std::optional<ibv_mtu> path_mtu_within(std::uint32_t ip_mtu);
constexpr std::uint32_t bytes_of(ibv_mtu mtu) { return 128U << mtu; }

}  // namespace weft::roce
