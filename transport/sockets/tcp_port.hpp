// A bound TCP socket, which becomes a listener or an outgoing stream.
#pragma once

#include "core/base/ring.hpp"
#include "transport/sockets/reactor.hpp"
#include "transport/transport.hpp"

namespace weft::transport::sockets {

// Ports that the kernel chose for us, and that we have let go of. It does not choose one again while
// TIME-WAIT holds it, so a client that makes 500 connections a second would use up all the ports of its host.
struct UsedPort {
    std::uint16_t number;
    Instant since;
};
struct UsedPorts : Ring<UsedPort> {
    UsedPorts() : Ring(2048) {}
};

Result<Handle<Port>> bind_tcp(Reactor& reactor, UsedPorts& used, const Address& local,
                              const StreamOptions& options);

}  // namespace weft::transport::sockets
