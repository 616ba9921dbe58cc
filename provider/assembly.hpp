// Makes the process's device from the parts that the settings name.
#pragma once

#include "provider/engine/device.hpp"

namespace weft::provider {

// `guid` is in network order.
void assemble_device(Settings settings, const shim::Shim& shim, std::uint64_t guid);

}  // namespace weft::provider
