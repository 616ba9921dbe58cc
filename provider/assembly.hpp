// Makes the process's device from the parts that the settings name.
#pragma once

#include "provider/engine/device.hpp"

namespace weft::provider {

void assemble_device(Settings settings, const Environment& environment, const shim::Shim& shim);

}  // namespace weft::provider
