// What decides, apart from the peer, whether a connection may use shared memory.
#pragma once

#include <string>

#include "core/base/result.hpp"

namespace weft::transport::memory {

// Tries all that a pipe needs of the kernel. The error names what failed, and the way out.
Result<void, std::string> check_kernel();

// Tells whether anyone in this network namespace captures IP packets on loopback, or on all interfaces.
bool loopback_is_captured();
// Gives that answer for the text of /proc/net/packet.
bool lists_loopback_capture(std::string_view table);

}  // namespace weft::transport::memory
