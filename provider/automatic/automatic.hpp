// `protocol=auto`: each QP gets the protocol that its way of connecting calls for.
#pragma once

#include "provider/engine/device.hpp"

namespace weft::provider::automatic {

// The device must have its iWARP and its RoCE already.
std::unique_ptr<Protocol> make_protocol(Device& device);

}  // namespace weft::provider::automatic
