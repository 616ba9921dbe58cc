#include "core/network/host_network.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <bit>
#include <memory>

#include "core/base/system.hpp"
#include "core/base/thread.hpp"

namespace weft {
namespace {

Address address_in(const sockaddr* given) {
    sockaddr_in6 storage{};
    if (given != nullptr)
        std::memcpy(&storage, given, given->sa_family == AF_INET6 ? sizeof storage : sizeof *given);
    return Address::from_sockaddr(storage);
}

Netdev netdev_of(const ifaddrs& entry, int socket) {
    constexpr unsigned usable = IFF_UP | IFF_RUNNING;
    Netdev netdev{.name = entry.ifa_name,
                  .is_up = (entry.ifa_flags & usable) == usable,
                  .is_loopback = (entry.ifa_flags & IFF_LOOPBACK) != 0};
    ifreq request{};
    netdev.name.copy(request.ifr_name, sizeof request.ifr_name - 1);
    if (sys::call(SYS_ioctl, socket, SIOCGIFINDEX, &request)) netdev.index = request.ifr_ifindex;
    if (sys::call(SYS_ioctl, socket, SIOCGIFMTU, &request)) netdev.mtu = request.ifr_mtu;
    if (const auto* link = reinterpret_cast<const sockaddr_ll*>(entry.ifa_addr);
        link != nullptr && link->sll_halen == 6) {
        for (const unsigned char part : std::span{link->sll_addr}.first(6))
            netdev.mac = netdev.mac << 8 | part;
    }
    return netdev;
}

// Connecting a UDP socket looks up the route, and sends nothing.
Address source_towards(std::string_view text) {
    const Address far = Address::parse(text, 9).value();
    const auto socket = sys::open_with(SYS_socket, far.domain(), SOCK_DGRAM | SOCK_CLOEXEC, 0);
    sockaddr_in6 storage = far.to_sockaddr();
    socklen_t size = far.sockaddr_size();
    const bool has_route = socket && sys::call(SYS_connect, socket->get(), &storage, size) &&
                           sys::call(SYS_getsockname, socket->get(), &storage, &size);
    return has_route ? Address::from_sockaddr(storage) : Address{};
}

void rank(std::vector<HostAddress>& addresses) {
    // RFC 5737 and RFC 3849 set these aside, so only a default route leads to them.
    for (const Address& source : {source_towards("203.0.113.255"), source_towards("2001:db8:ffff::1")}) {
        for (HostAddress& each : addresses) each.has_default_route |= each.address.same_host(source);
    }
    std::ranges::stable_sort(addresses, {}, [](const HostAddress& each) {
        return std::tuple{each.address.is_loopback(), each.address.scope != 0, !each.has_default_route,
                          each.netdev.is_loopback, each.address.family};
    });
}

HostNetwork network_of(const DpdkSettings& dpdk) {
    const Netdev port{.mtu = dpdk.mtu};
    HostNetwork network{{port}};
    if (const auto subnet = Subnet::parse(dpdk.address))
        network.addresses.push_back({subnet->address, subnet->prefix_length, port});
    return network;
}

}  // namespace

Result<HostNetwork> HostNetwork::read(const Settings& settings) {
    if (settings.transport == TransportKind::dpdk) return network_of(settings.dpdk);
    const NoCancellation no_cancellation;
    const auto socket = sys::open_with(SYS_socket, AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (!socket) return failure(socket.error());
    ifaddrs* first = nullptr;
    if (getifaddrs(&first) != 0) return failure(std::errc{errno});
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list{first, freeifaddrs};

    // The list has each interface once, before any address.
    HostNetwork network;
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family == AF_PACKET) {
            network.netdevs.push_back(netdev_of(*entry, socket->get()));
            continue;
        }
        const std::string_view label = entry->ifa_name;  // An alias is "eth0:1".
        const auto netdev =
            std::ranges::find(network.netdevs, label.substr(0, label.find(':')), &Netdev::name);
        HostAddress found{address_in(entry->ifa_addr)};
        if (found.address.family == Address::Family::none || netdev == network.netdevs.end()) continue;
        for (const std::byte part : address_in(entry->ifa_netmask).ip)
            found.prefix_length += std::popcount(std::to_integer<unsigned>(part));
        found.netdev = *netdev;
        network.addresses.push_back(found);
    }
    rank(network.addresses);
    return network;
}

const HostAddress* HostNetwork::find(const Address& address) const {
    const auto found = std::ranges::find_if(addresses, [plain = address.unmapped()](const HostAddress& each) {
        return each.address.same_host(plain) && (plain.scope == 0 || plain.scope == each.netdev.index);
    });
    return found == addresses.end() ? nullptr : &*found;
}

}  // namespace weft
