// A datagram port over one of the kernel's UDP sockets.
#pragma once

#include "transport/sockets/reactor.hpp"
#include "transport/transport.hpp"

namespace weft::transport::sockets {

Result<Handle<DatagramPort>> bind_udp(Reactor& reactor, const Address& local, DatagramEvents& events);

}  // namespace weft::transport::sockets
