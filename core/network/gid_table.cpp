#include "core/network/gid_table.hpp"

#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <memory>

namespace weft {

std::vector<Gid> gid_table(const Settings& settings) {
    std::vector<Gid> table;
    ifaddrs* first = nullptr;
    if (settings.transport == TransportKind::dpdk) {
        const std::string_view text = settings.dpdk.address;
        if (const auto address = Address::parse(text.substr(0, text.find('/')))) table.push_back({*address});
    } else if (getifaddrs(&first) != 0) {
        first = nullptr;
    }
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list{first, freeifaddrs};
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        constexpr unsigned usable = IFF_UP | IFF_RUNNING;
        if (entry->ifa_addr == nullptr || (entry->ifa_flags & usable) != usable) continue;
        sockaddr_in6 storage{};
        std::memcpy(&storage, entry->ifa_addr,
                    entry->ifa_addr->sa_family == AF_INET6 ? sizeof storage : sizeof(sockaddr));
        const Address address = Address::from_sockaddr(storage);
        const std::string_view label = entry->ifa_name;  // An alias is "eth0:1".
        if (address.family != Address::Family::none)
            table.push_back({address, std::string{label.substr(0, label.find(':'))}});
    }
    if (std::ranges::none_of(table,
                             [](const Gid& gid) { return gid.address.family == Address::Family::ipv4; })) {
        table.push_back(
            {{.family = Address::Family::ipv4, .ip = {std::byte{127}, {}, {}, std::byte{1}}}, "lo"});
    }
    std::ranges::stable_sort(table, {}, [](const Gid& gid) {
        return std::tuple{gid.address.family, gid.address.scope != 0, gid.address.is_loopback()};
    });
    return table;
}

}  // namespace weft
