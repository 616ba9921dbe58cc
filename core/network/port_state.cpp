#include "core/network/port_state.hpp"

#include <infiniband/verbs.h>
#include <sys/utsname.h>

#include <algorithm>

#include "core/network/vendor.hpp"

namespace weft {
namespace {

std::vector<HostAddress> addresses_of(const DeviceSpec& device, const HostNetwork& network) {
    std::vector<HostAddress> found;
    for (const HostAddress& each : network.addresses) {
        const bool is_named = each.netdev.name == device.interface || each.netdev.name.empty();
        if (device.interface.empty() ? each.netdev.is_up : is_named) found.push_back(each);
    }
    if (found.empty() && device.interface.empty())
        found.push_back(
            {Address::parse("127.0.0.1").value(), 8, {.name = "lo", .index = 1, .is_loopback = true}});
    return found;
}

// Programs hard-code index 0, 1 or 3, or take the last, so all of those hold the best address.
std::vector<HostAddress> roce_gids(std::vector<HostAddress> addresses) {
    if (addresses.empty()) return addresses;
    constexpr std::size_t copies = 3;
    const HostAddress best = addresses.front();
    addresses.resize(std::min(addresses.size(), PortState::max_gids - copies - 2));
    if (addresses.size() > 1) addresses.push_back(best);
    addresses.insert(addresses.begin(), copies, best);
    return addresses;
}

// As in Linux, an iWARP port has one GID, which is its MAC address followed by zeros.
HostAddress iwarp_gid(const DeviceSpec& device, const Netdev& netdev) {
    constexpr std::uint64_t locally_administered = 0x02ULL << 40;
    const std::uint64_t mac =
        netdev.mac != 0 ? netdev.mac : locally_administered | (guid_of(device) & 0xff'ffff'ffff);
    HostAddress gid{.address = {.family = Address::Family::ipv6}, .netdev = netdev};
    store_be<std::uint64_t>(gid.address.ip, 0, mac << 16);
    return gid;
}

LidSpace lids_around(const HostAddress& own) {
    const unsigned length = own.address.family == Address::Family::ipv4 ? 32 : 128;
    return {own.address,
            static_cast<std::uint16_t>((1U << std::clamp(length - own.prefix_length, 8U, 16U)) - 1)};
}

}  // namespace

Address LidSpace::address_of(std::uint16_t lid) const {
    Address address = own.mapped();
    store_be<std::uint16_t>(address.ip, 14, (load_be<std::uint16_t>(address.ip, 14) & ~mask) | lid);
    return address.unmapped();
}

PortState PortState::of(const DeviceSpec& device, const HostNetwork& network, const PortState& before) {
    const std::vector<HostAddress> addresses = addresses_of(device, network);
    PortState port{.is_iwarp = device.protocol == ProtocolKind::iwarp};
    if (!addresses.empty()) port.netdev = addresses.front().netdev;
    const bool has_lost_interface =
        port.netdev.is_loopback && !before.netdev.is_loopback && before.netdev.index != 0;
    if (addresses.empty() || (device.interface.empty() && has_lost_interface)) {
        const std::string& name = device.interface.empty() ? before.netdev.name : device.interface;
        const auto named = std::ranges::find(network.netdevs, name, &Netdev::name);
        port.netdev = named != network.netdevs.end() ? *named : Netdev{name, before.netdev.index, false};
    }
    port.is_up = port.netdev.is_up;
    port.gids = port.is_iwarp ? std::vector{iwarp_gid(device, port.netdev)} : roce_gids(addresses);
    if (device.has_lid && !addresses.empty()) port.lids = lids_around(addresses.front());
    return port;
}

std::uint8_t PortState::state() const { return is_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN; }

std::uint32_t PortState::capabilities() const {
    return IBV_PORT_CM_SUP | (is_iwarp ? 0 : IBV_PORT_IP_BASED_GIDS);
}

std::uint64_t guid_of(const DeviceSpec& device) {
    utsname host{};
    uname(&host);
    return guid_from(std::hash<std::string>{}(std::string{host.nodename} + '/' + device.name));
}

}  // namespace weft
