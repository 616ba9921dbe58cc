// The kernel's routes and neighbours, which decide whether an address resolves.
#pragma once

#include "core/base/result.hpp"
#include "core/network/address.hpp"

namespace weft::transport::sockets {

// See `Transport::find_neighbour`. Where a sandbox hides the kernel's tables, every neighbour counts as
// known.
Result<bool> resolve_next_hop(const Address& source, const Address& remote);

}  // namespace weft::transport::sockets
