#include "provider/roce/gids.hpp"

#include "core/settings/refusal.hpp"
#include "roce/wire.hpp"

namespace weft::provider::rocev2 {
namespace {

constexpr std::size_t last_gid_index = 255;  // An address vector has 8 bits for it.

bool is_link_local(const Address& address) {
    return address.family == Address::Family::ipv6 &&
           load_be<std::uint16_t>(address.ip, 0) >> 6 == 0xfe80 >> 6;
}

const HostAddress* gid_at(const Adapter& adapter, std::size_t index) {
    if (index < adapter.port.gids.size()) return &adapter.port.gids[index];
    return last_gid_index - index < adapter.unlisted_gids.size()
               ? &adapter.unlisted_gids[last_gid_index - index]
               : nullptr;
}

// This is the rule of Linux's rdma_flow_label_to_udp_sport.
std::uint16_t port_of_flow(std::uint32_t label) {
    label &= 0xf'ffff;
    return label == 0 ? 0 : static_cast<std::uint16_t>(0xc000 | ((label & 0x3fff) ^ label >> 14));
}

Result<Path> path_of_lid(const Adapter& adapter, std::uint16_t lid) {
    const LidSpace& lids = adapter.port.lids;
    if (!adapter.spec.has_lid) {
        return refuse(
            std::errc::invalid_argument,
            "RoCE has no LIDs, so an address vector needs is_global and a GID "
            "(`-g 0` for the pingpong programs), or run with `--protocol auto` and without `--strict`");
    }
    if (lids.mask == 0 || lid > lids.mask || (lid == 0 && adapter.port.lid() != 0)) {
        return refuse(
            std::errc::invalid_argument,
            "LID {} is not one of the subnet of {}, which has 1 to {}: address that peer by its GID", lid,
            adapter.spec.name, lids.mask);
    }
    return Path{lids.own, lids.address_of(lid)};
}

}  // namespace

Address address_of(const ibv_gid& gid) {
    Address address{.family = Address::Family::ipv6};
    std::memcpy(address.ip.data(), gid.raw, sizeof gid.raw);
    return address.unmapped();
}

ibv_mtu port_mtu(const Adapter& adapter) {
    return roce::path_mtu_within(adapter.port.netdev.mtu).value_or(IBV_MTU_256);
}

Result<Path> path_of_vector(const Adapter& adapter, const ibv_ah_attr& vector) {
    constexpr auto invalid = std::errc::invalid_argument;
    if (vector.port_num != port_number)
        return refuse(invalid, "an address vector names port {}: {} has only port 1", vector.port_num,
                      adapter.spec.name);
    if (vector.is_global == 0) return path_of_lid(adapter, vector.dlid);
    const HostAddress* source = gid_at(adapter, vector.grh.sgid_index);
    if (source == nullptr) {
        return refuse(invalid, "sgid_index is {}, but the port has {} GIDs; `ibv_devinfo -v` lists them",
                      vector.grh.sgid_index, adapter.port.gids.size());
    }
    Path path{.source = source->address,
              .destination = address_of(vector.grh.dgid),
              .traffic_class = vector.grh.traffic_class,
              .flow_port = port_of_flow(vector.grh.flow_label)};
    if (vector.grh.hop_limit != 0) path.hop_limit = vector.grh.hop_limit;
    if (path.destination.is_wildcard() || path.destination.family != path.source.family) {
        return refuse(invalid,
                      "GID {} is {}, which cannot reach {}: both must be addresses of one IP version",
                      vector.grh.sgid_index, path.source.host(), path.destination.host());
    }
    const bool needs_interface =
        is_link_local(path.source) || is_link_local(path.destination) || path.destination.is_multicast();
    if (needs_interface) path.destination.scope = source->netdev.index;
    return path;
}

Result<ib_uverbs_ah_attr> vector_of(Adapter& adapter, const Path& path, const HostNetwork& network) {
    const auto is_source = [&](const HostAddress* gid) {
        return gid != nullptr && gid->address.same_host(path.source) &&
               (path.source.scope == 0 || path.source.scope == gid->netdev.index);
    };
    std::size_t index = 0;
    while (index <= last_gid_index && !is_source(gid_at(adapter, index))) ++index;
    if (index > last_gid_index) {
        index = last_gid_index - adapter.unlisted_gids.size();
        if (index < PortState::max_gids)
            return refuse(std::errc::address_not_available, "{} has no GID, and the table is full",
                          path.source.host());
        const HostAddress* known = network.find(path.source);
        adapter.unlisted_gids.push_back(known != nullptr ? *known : HostAddress{path.source.with_port(0)});
    }
    ib_uverbs_ah_attr vector{.is_global = 1, .port_num = port_number};
    std::memcpy(vector.grh.dgid, path.destination.mapped().ip.data(), sizeof vector.grh.dgid);
    vector.grh.sgid_index = static_cast<std::uint8_t>(index);
    vector.grh.hop_limit = path.hop_limit;
    vector.grh.traffic_class = path.traffic_class;
    return vector;
}

std::vector<std::uint32_t> interfaces_of(const Adapter& adapter) {
    std::vector<std::uint32_t> found;
    for (const HostAddress& gid : adapter.port.gids) {
        if (std::ranges::count(found, gid.netdev.index) == 0) found.push_back(gid.netdev.index);
    }
    return found.empty() ? std::vector{0U} : found;
}

}  // namespace weft::provider::rocev2
