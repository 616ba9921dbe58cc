// A TCP port that also has a name in the abstract Unix namespace, where weft finds weft without a packet.
//
// Such names belong to a network namespace, and end with their process. Whoever does not find one, or finds
// another user behind it, connects by TCP.
#pragma once

#include "transport/memory/memory_stream.hpp"
#include "transport/sockets/socket_transport.hpp"

namespace weft::transport::memory {

Result<Handle<Port>> bind_stream_port(sockets::SocketTransport& network, Reactor& reactor, StreamHub& hub,
                                      const Address& local, const StreamOptions& options);

}  // namespace weft::transport::memory
