// Keeps the sockets that DPDK's drivers open out of child processes, where they would hold a link open.
#pragma once

namespace weft::transport::dpdk {

// For a forked child. An exec closes them by itself.
void close_driver_sockets();

}  // namespace weft::transport::dpdk
