// Finds the usual faults of a set-up before DPDK does, because DPDK would not say what to do about them.
#pragma once

#include "core/base/system.hpp"
#include "transport/dpdk/device.hpp"

namespace weft::transport::dpdk {

// While the descriptor is open, no other weft process can claim the port.
Result<sys::Descriptor, std::string> check_and_claim(const Device& device, const DpdkSettings& settings);

}  // namespace weft::transport::dpdk
