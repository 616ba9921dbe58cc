// RoCE's port, with a pipe to each weft process of this host that it sends to.
//
// Connection requests, multicast and all that is for other hosts go to the UDP port underneath.
#pragma once

#include "transport/roce_port.hpp"
#include "transport/sockets/shared_port.hpp"

namespace weft::transport::memory {

// `is_observed` says that a trace or a fault looks at this process's packets.
Result<Handle<RocePort>> open_packet_port(sockets::Reactor& reactor, const RoceSettings& settings,
                                          sockets::SlotReservation& reservation, RoceEvents& events,
                                          bool is_observed);

}  // namespace weft::transport::memory
