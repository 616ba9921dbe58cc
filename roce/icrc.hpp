// The invariant CRC that ends every packet: a CRC-32 over the IP header and all that follows it, with ones
// in place of the fields that routers may change.
#pragma once

#include "core/network/path.hpp"

namespace weft::roce {

inline constexpr std::size_t icrc_size = 4;

// In this file, `datagram` is a whole UDP payload: at least a BTH, and the ICRC's four bytes at the end.
void write_icrc(const Path& path, std::uint16_t ip_id, MutableBytes datagram);

// Returns the packet's IPv4 ID if the ICRC is right. When the ID is not known, the ICRC counts as right if
// some ID makes it so, which leaves 16 of its 32 bits to detect damage. `IpIds` wins most of the rest back.
std::optional<std::uint16_t> check_icrc(const Arrival& arrival, ByteView datagram);

// Checks a packet whose IP and UDP headers are at hand, as in a capture. They may have any flags and options.
bool icrc_matches(ByteView headers, ByteView datagram);

}  // namespace weft::roce
