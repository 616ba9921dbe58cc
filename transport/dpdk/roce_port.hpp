// RoCE's port over the DPDK transport's own stack. The address is this process's alone, so nothing is shared.
#pragma once

#include "transport/dpdk/dpdk_transport.hpp"
#include "transport/roce_port.hpp"

namespace weft::transport::dpdk {

inline constexpr std::uint8_t sole_slot = 1;

Handle<RocePort> make_roce_port(DpdkTransport& transport, const Address& local, std::uint16_t source_port,
                                std::size_t mtu, RoceEvents& events);

}  // namespace weft::transport::dpdk
