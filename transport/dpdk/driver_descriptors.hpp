// Keeps DPDK's descriptors out of the application's way, and out of child processes.
#pragma once

namespace weft::transport::dpdk {

// For a forked child: closes those that would hold a link open. An exec closes all by itself.
void close_link_descriptors();

}  // namespace weft::transport::dpdk
