// RoCE's port over the kernel's UDP sockets, shared with the user's other processes.
#pragma once

#include "core/settings/settings.hpp"
#include "transport/roce_port.hpp"
#include "transport/sockets/port_group.hpp"
#include "transport/sockets/reactor.hpp"

namespace weft::transport::sockets {

Result<Handle<RocePort>> open_shared_port(Reactor& reactor, const RoceSettings& settings,
                                          SlotReservation& reservation, RoceEvents& events);

}  // namespace weft::transport::sockets
