// What a device's one port is, given its host's network: its interface, its state, its GIDs and its LID.
#pragma once

#include "core/network/host_network.hpp"
#include "core/settings/devices.hpp"

namespace weft {

inline constexpr std::uint8_t port_number = 1;

// A LID is the host part of the port's first address, from 8 to 16 bits of it.
struct LidSpace {
    Address own;
    std::uint16_t mask = 0;  // It is 0 for a port that has no LID.

    [[nodiscard]] std::uint16_t lid_of(const Address& address) const {
        return load_be<std::uint16_t>(address.mapped().ip, 14) & mask;
    }
    [[nodiscard]] Address address_of(std::uint16_t lid) const;
};

struct PortState {
    static constexpr std::size_t max_gids = 128;

    Netdev netdev;
    bool is_up = true;
    std::vector<HostAddress> gids;  // An iWARP GID holds a MAC address.
    LidSpace lids;
    bool is_iwarp = false;

    // A device that names no interface takes the best one. It is up with loopback alone, unless it had a
    // better one `before`.
    static PortState of(const DeviceSpec& device, const HostNetwork& network, const PortState& before);

    [[nodiscard]] std::uint16_t lid() const { return lids.lid_of(lids.own); }
    // A RoCE card's table has free slots, and programs must cope with them.
    [[nodiscard]] std::size_t gid_table_length() const { return gids.size() + (is_iwarp ? 0 : 1); }
    // These three are in the numbers of verbs.
    [[nodiscard]] std::uint8_t state() const;
    [[nodiscard]] std::uint8_t physical_state() const { return is_up ? 5 : 3; }
    [[nodiscard]] std::uint32_t capabilities() const;
};

// The GUID follows the names of the host and the device. It is in host order.
std::uint64_t guid_of(const DeviceSpec& device);

}  // namespace weft
