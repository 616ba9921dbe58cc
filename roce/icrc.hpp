// The invariant CRC that ends every packet: a CRC-32 over the IP header and all that follows it, with ones
// in place of the fields that routers may change.
#pragma once

#include "core/network/path.hpp"

namespace weft::roce {

inline constexpr std::size_t icrc_size = 4;

// In both, `datagram` is a whole UDP payload: at least a BTH, and the ICRC's four bytes at the end.
void write_icrc(const Path& path, std::uint16_t ip_id, MutableBytes datagram);

// Returns the packet's IPv4 ID if the ICRC is right. When the ID is not known, the ICRC counts as right if
// some ID makes it so, which leaves 16 of its 32 bits to detect damage. `IpIds` wins most of the rest back.
std::optional<std::uint16_t> check_icrc(const Arrival& arrival, ByteView datagram);

// For a packet whose IP and UDP headers are at hand, as in a capture. They may have any flags and options.
bool icrc_matches(ByteView headers, ByteView datagram);

// Writes the IP header that a UDP payload of that size travels under, and returns its size: 20 or 40.
// The IPv4 checksum is left as ones.
std::size_t write_ip_header(const Path& path, std::uint16_t ip_id, std::size_t datagram_size,
                            MutableBytes out);

}  // namespace weft::roce
