// The transport over the kernel's sockets.
#pragma once

#include "core/settings/settings.hpp"
#include "transport/transport.hpp"

namespace weft::transport::sockets {

Result<std::unique_ptr<Transport>> open(Poller poller);

}  // namespace weft::transport::sockets
