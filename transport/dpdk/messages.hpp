// Keeps what DPDK prints out of the application's output. It appears in weft's log, at the debug level.
#pragma once

#include <string>

namespace weft::transport::dpdk::messages {

// libbpf and libxdp have one log for the whole process, so it is taken only `with_xdp`.
void capture(bool with_xdp);
// Returns DPDK's first few errors since the last call, on one line.
std::string take_errors();

}  // namespace weft::transport::dpdk::messages
