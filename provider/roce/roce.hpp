// Creates the RoCEv2 implementation of `Protocol`.
#pragma once

#include "provider/engine/device.hpp"

namespace weft::provider::rocev2 {

std::unique_ptr<Protocol> make_protocol(Device& device);

}  // namespace weft::provider::rocev2
