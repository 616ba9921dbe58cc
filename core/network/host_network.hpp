// The interfaces and addresses of the host that this thread is on.
#pragma once

#include <vector>

#include "core/network/address.hpp"
#include "core/settings/settings.hpp"

namespace weft {

struct Netdev {
    std::string name;  // It is empty for a DPDK port, which the kernel does not know.
    std::uint32_t index = 0;
    bool is_up = true;
    bool is_loopback = false;
    std::uint32_t mtu = 1500;
    std::uint64_t mac = 0;
};

struct HostAddress {
    Address address;
    unsigned prefix_length = 0;
    Netdev netdev;
    bool has_default_route = false;

    bool operator==(const HostAddress& other) const {
        return address == other.address && netdev.index == other.netdev.index;
    }
};

struct HostNetwork {
    std::vector<Netdev> netdevs;
    std::vector<HostAddress> addresses;  // Those that other hosts are most likely to reach come first.

    // On DPDK, this gives the port's one address.
    static Result<HostNetwork> read(const Settings& settings);

    [[nodiscard]] const HostAddress* find(const Address& address) const;
    [[nodiscard]] bool has(const Address& address) const {
        return address.unmapped().is_loopback() || find(address) != nullptr;
    }
};

}  // namespace weft
