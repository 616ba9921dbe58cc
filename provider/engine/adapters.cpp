#include "provider/engine/adapters.hpp"

#include <endian.h>
#include <linux/rtnetlink.h>
#include <poll.h>

#include "core/base/thread.hpp"
#include "provider/engine/entry.hpp"
#include "provider/host/private_directory.hpp"

namespace weft::provider {

Adapters::Adapters(const Settings& settings, Environment environment, const Events& events)
    : settings_(settings), environment_(std::move(environment)), events_(events) {
    for (const DeviceSpec& spec : devices_of(settings))
        adapters_.push_back({spec, static_cast<std::uint32_t>(adapters_.size()), htobe64(guid_of(spec))});
}

Adapter* Adapters::find(std::string_view name) {
    const auto found =
        std::ranges::find_if(adapters_, [&](const Adapter& each) { return each.spec.name == name; });
    return found == adapters_.end() ? nullptr : &*found;
}

// A device on the address's own interface comes before one that has all addresses. As in Linux, any will do
// for loopback.
Adapter* Adapters::serving(const Address& local, rdma_ucm_port_space space,
                           std::optional<ProtocolKind> protocol) {
    const HostAddress* known = network_.find(local);
    Adapter* best = nullptr;
    int best_fit = 0;
    for (Adapter& each : adapters_) {
        if (!each.has_space(space) || protocol.value_or(each.connects_by(space)) != each.connects_by(space))
            continue;
        const bool is_on_it =
            known != nullptr && !each.spec.interface.empty() && known->netdev.name == each.port.netdev.name;
        const int fit = is_on_it                         ? 3
                        : each.spec.interface.empty()    ? 2
                        : local.unmapped().is_loopback() ? 1
                                                         : 0;
        if (fit > best_fit) best = &each, best_fit = fit;
    }
    return best;
}

PortTally* Adapters::tally_for(Adapter& adapter, unsigned worker) {
    if (!adapter.counters) {
        const NoCancellation no_cancellation;
        const auto directory = host::private_directory(environment_);
        adapter.counters =
            directory ? host::PortCounters::open(*directory, adapter.spec.name) : host::PortCounters{};
    }
    constexpr unsigned spread = 7;  // Processes that start together have neighbouring IDs.
    return adapter.counters->part_for(static_cast<unsigned>(Device::get().process()) * spread + worker);
}

void Adapters::hold_down(Adapter& adapter, bool down) {
    adapter.is_held_down = down;
    if (has_begun_) refresh();
}

bool Adapters::is_held_down(const Address& local) {
    if (std::ranges::none_of(adapters_, &Adapter::is_held_down)) return false;
    const Adapter* adapter = serving(local, RDMA_PS_UDP, ProtocolKind::roce);
    return adapter != nullptr && adapter->is_held_down;
}

void Adapters::catch_up() {
    bool has_changed = !std::exchange(has_begun_, true);
    if (has_changed) start_watching();
    while (changes_) {
        const auto read = sys::call(SYS_recvfrom, changes_.get(), nullptr, 0, MSG_DONTWAIT, nullptr, nullptr);
        if (!read && read.error() != std::errc::no_buffer_space) break;
        has_changed = true;
    }
    if (has_changed) refresh();
}

void Adapters::start_watching() {
    if (settings_.transport == TransportKind::dpdk) return;
    auto socket = sys::open_with(SYS_socket, AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    const sockaddr_nl groups{.nl_family = AF_NETLINK,
                             .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
    if (!socket || !sys::call(SYS_bind, socket->get(), &groups, sizeof groups))
        return log::info("the ports will not follow their interfaces, since NETLINK_ROUTE cannot be opened");
    changes_ = std::move(*socket);
    (void)start_quiet_thread([](void* self) -> void* { static_cast<Adapters*>(self)->watch(); }, this);
}

void Adapters::watch() {
    pthread_setname_np(pthread_self(), "weft-links");
    pollfd watched{.fd = changes_.get(), .events = POLLIN};
    for (;;) {
        (void)sys::call(SYS_ppoll, &watched, 1, nullptr, nullptr, 0);
        if ((watched.revents & POLLNVAL) != 0) watched.fd = -1;
        (void)locked([this](Device&) -> Result<> {
            catch_up();
            return {};
        });
    }
}

void Adapters::refresh() {
    auto read = HostNetwork::read(settings_);
    if (!read && !network_.netdevs.empty()) return;
    const HostNetwork before = std::exchange(network_, std::move(read).value_or(HostNetwork{}));
    for (Adapter& adapter : adapters_) {
        const PortState was =
            std::exchange(adapter.port, PortState::of(adapter.spec, network_, adapter.port));
        adapter.port.is_up &= !adapter.is_held_down;
        const PortState& port = adapter.port;
        if (port.is_up != was.is_up)
            events_.on_port_event(adapter, port.is_up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
        if (port.gids != was.gids) events_.on_port_event(adapter, IBV_EVENT_GID_CHANGE);
        if (port.lid() != was.lid()) events_.on_port_event(adapter, IBV_EVENT_LID_CHANGE);
    }
    for (const HostAddress& each : before.addresses) {
        if (std::ranges::count(network_.addresses, each) == 0) events_.on_address_gone(each.address);
    }
}

void Adapters::after_fork_in_child() {
    changes_.close();
    has_begun_ = false;
}

}  // namespace weft::provider
