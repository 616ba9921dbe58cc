// Keeps DPDK's descriptors out of the application's way, and out of child processes.
#pragma once

#include <cstdint>

namespace weft::transport::dpdk {

// In a forked child, this closes the descriptors that would hold a link open. An exec closes all by itself.
void close_link_descriptors();
// The frames that have found AF_PACKET's ring full since the last call. Its driver does not count them.
std::uint32_t take_packet_socket_drops();

}  // namespace weft::transport::dpdk
