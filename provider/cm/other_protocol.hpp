// Tells a client that was refused on this host if its server listens with the other protocol.
#pragma once

#include "provider/engine/device.hpp"

namespace weft::provider::cm {

// The announcement lasts as long as the descriptor.
sys::Descriptor announce_listener(ProtocolKind protocol, std::uint16_t port);
void check_for_other_protocol(ProtocolKind own, const Address& remote);

}  // namespace weft::provider::cm
