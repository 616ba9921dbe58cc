#include "provider/roce/gids.hpp"

#include <net/if.h>
#include <sys/ioctl.h>

#include <fstream>

#include "core/base/system.hpp"
#include "core/network/gid_table.hpp"
#include "core/settings/refusal.hpp"
#include "roce/wire.hpp"

namespace weft::provider::rocev2 {
namespace {

constexpr std::size_t most_entries = 256;  // An address vector has 8 bits for the index.

std::string read_port_file(std::string_view name, std::size_t index) {
    const char* root = std::getenv("SYSFS_PATH");
    std::ifstream file{
        fmt::format("{}/class/infiniband/weft0/ports/1/{}/{}", root != nullptr ? root : "/sys", name, index)};
    std::string line;
    std::getline(file, line);
    return line;
}

// Returns an interface's index or MTU, or 0 on failure.
std::uint32_t ask_about(const std::string& interface, unsigned long question) {
    const auto socket = sys::open_with(SYS_socket, AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    ifreq request{};
    interface.copy(request.ifr_name, sizeof request.ifr_name - 1);
    if (!socket || !sys::call(SYS_ioctl, socket->get(), question, &request)) return 0;
    return static_cast<std::uint32_t>(request.ifr_ifindex);  // The index and the MTU share a union.
}

bool is_link_local(const Address& address) {
    return address.family == Address::Family::ipv6 &&
           load_be<std::uint16_t>(address.ip, 0) >> 6 == 0xfe80 >> 6;
}

}  // namespace

Address address_of(const ibv_gid& gid) {
    Address address{.family = Address::Family::ipv6};
    std::memcpy(address.ip.data(), gid.raw, sizeof gid.raw);
    return address.unmapped();
}

Gids::Gids(std::optional<std::uint32_t> link_mtu) {
    while (entries_.size() < most_entries) {
        const auto address = Address::parse(read_port_file("gids", entries_.size()));
        if (address) ++published_;
        if (!address || address->is_wildcard()) break;
        entries_.push_back({address->unmapped(),
                            ask_about(read_port_file("gid_attrs/ndevs", entries_.size()), SIOCGIFINDEX)});
    }
    const std::uint32_t mtu =
        link_mtu ? *link_mtu : ask_about(read_port_file("gid_attrs/ndevs", 0), SIOCGIFMTU);
    if (mtu != 0) port_mtu_ = roce::path_mtu_within(mtu).value_or(IBV_MTU_256);
}

Result<Path> Gids::path_of(const ibv_ah_attr& vector) const {
    constexpr auto invalid = std::errc::invalid_argument;
    if (vector.port_num != 1)
        return refuse(invalid, "an address vector names port {}: weft0 has only port 1", vector.port_num);
    if (vector.is_global == 0) {
        return refuse(invalid,
                      "RoCE has no LIDs, so an address vector needs is_global and a GID "
                      "(`-g 0` for the pingpong programs)");
    }
    if (vector.grh.sgid_index >= entries_.size()) {
        return refuse(invalid, "sgid_index is {}, but the port has {} GIDs; `ibv_devinfo -v` lists them",
                      vector.grh.sgid_index, entries_.size());
    }
    const Entry& source = entries_[vector.grh.sgid_index];
    Path path{source.address, address_of(vector.grh.dgid), vector.grh.traffic_class};
    if (vector.grh.hop_limit != 0) path.hop_limit = vector.grh.hop_limit;
    if (path.destination.is_wildcard() || path.destination.family != path.source.family) {
        return refuse(invalid,
                      "GID {} is {}, which cannot reach {}: both must be addresses of one IP version",
                      vector.grh.sgid_index, path.source.host(), path.destination.host());
    }
    const bool needs_interface =
        is_link_local(path.source) || is_link_local(path.destination) || path.destination.is_multicast();
    if (needs_interface) path.destination.scope = source.interface;
    return path;
}

Result<ib_uverbs_ah_attr> Gids::vector_of(const Path& path) {
    auto entry = std::ranges::find_if(entries_, [&](const Entry& one) {
        return one.address.same_host(path.source) &&
               (path.source.scope == 0 || path.source.scope == one.interface);
    });
    if (entry == entries_.end()) {
        if (entries_.size() == most_entries) {
            return refuse(std::errc::address_not_available, "{} has no GID, and the table of {} is full",
                          path.source.host(), most_entries);
        }
        const auto found = interfaces(path.source);
        entry = entries_.insert(
            entry, {path.source.with_port(0), path.source.scope != 0 ? path.source.scope : found.front()});
    }
    ib_uverbs_ah_attr vector{.is_global = 1, .port_num = 1};
    std::memcpy(vector.grh.dgid, path.destination.mapped().ip.data(), sizeof vector.grh.dgid);
    vector.grh.sgid_index = static_cast<std::uint8_t>(entry - entries_.begin());
    vector.grh.hop_limit = path.hop_limit;
    vector.grh.traffic_class = path.traffic_class;
    return vector;
}

std::vector<std::uint32_t> Gids::interfaces(const Address& local) const {
    std::vector<std::uint32_t> found;
    for (const Entry& entry : entries_) {
        const bool wanted = local.family == Address::Family::none || entry.address.same_host(local);
        if (wanted && std::ranges::count(found, entry.interface) == 0) found.push_back(entry.interface);
    }
    if (!found.empty()) return found;
    // The host has gained the address since the program started.
    for (const Gid& gid : gid_table({})) {
        if (gid.address.same_host(local)) return {ask_about(gid.interface, SIOCGIFINDEX)};
    }
    return {0};
}

}  // namespace weft::provider::rocev2
