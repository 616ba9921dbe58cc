// A TCP port that also has a name in the abstract Unix namespace, where weft finds weft without a packet.
//
// Such names belong to a network namespace, and end with their process. Whoever does not find one, or finds
// another user behind it, connects by TCP.
#pragma once

#include "transport/memory/memory_stream.hpp"

namespace weft::transport::memory {

// `network` has bound `wire`, and outlives the port.
Handle<Port> with_memory_streams(Handle<Port> wire, Transport& network, Reactor& reactor, StreamHub& hub);

}  // namespace weft::transport::memory
