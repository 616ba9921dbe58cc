// A bound TCP socket, which becomes a listener or an outgoing stream.
#pragma once

#include "transport/sockets/reactor.hpp"
#include "transport/transport.hpp"

namespace weft::transport::sockets {

Result<Handle<Port>> bind_tcp(Reactor& reactor, const Address& local, const StreamOptions& options);

}  // namespace weft::transport::sockets
