// Binding and resolving, which give an id its port, its device, and with that its protocol.
#include <linux/capability.h>

#include "provider/cm/id.hpp"
#include "provider/cm/other_protocol.hpp"

namespace weft::provider::cm {
namespace {

using PortKey = std::pair<rdma_ucm_port_space, std::uint16_t>;

// The ids that have a port. The protocols guard the ports against other processes.
std::multimap<PortKey, const Id*>& port_holders() {
    static auto& holders = *new std::multimap<PortKey, const Id*>;  // It is never destroyed, like the device.
    return holders;
}

Address loopback_like(const Address& address) {
    return *Address::parse(address.family == Address::Family::ipv4 ? "127.0.0.1" : "::1", address.port);
}

// A new socket has the value of net.ipv6.bindv6only.
bool host_binds_ipv6_only() {
    const auto socket = sys::open_with(SYS_socket, AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    int only = 0;
    socklen_t size = sizeof only;
    return socket && sys::call(SYS_getsockopt, socket->get(), IPPROTO_IPV6, IPV6_V6ONLY, &only, &size) &&
           only != 0;
}

// Linux's rdma_cm does not heed net.ipv4.ip_unprivileged_port_start.
bool may_bind_port(std::uint16_t port) {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, 2> sets{};
    return port == 0 || port >= IPPORT_RESERVED ||
           (sys::call(SYS_capget, &header, sets.data()) &&
            (sets[0].effective & 1U << CAP_NET_BIND_SERVICE) != 0);
}

}  // namespace

Result<std::unique_ptr<Connector>> Id::first_connector(rdma_ucm_port_space space, ibv_qp_type type) {
    const std::span<Adapter> all = Device::get().adapters().all();
    const auto able = std::ranges::find_if(all, [&](const Adapter& each) { return each.has_space(space); });
    return Device::get()
        .protocol((able != all.end() ? *able : all.front()).spec.protocol)
        .make_connector(space, type);
}

// In Linux, binding to a wildcard or loopback address selects no device. Programs bind "localhost" with no
// port to say "anywhere", and stay on loopback if that finds one. But weft does serve loopback, so an id has
// the device as soon as it means to be reached there.
const Adapter* Id::device() const {
    const bool is_undecided = state_ == State::bound && asked_for_any_port_ && !is_datagram_;
    return connector_->local().is_loopback() && is_undecided ? nullptr : adapter_;
}

Result<> Id::check_port(const Address& local, bool may_share) const {
    const BoundAddress wanted{local.unmapped(), options_.ipv6_only.value_or(false)};
    const auto [first, end] = port_holders().equal_range({space_, local.port});
    const bool is_taken = std::any_of(first, end, [&](const auto& entry) {
        const Id& other = *entry.second;
        return &other != this && !other.is_inherited() && other.bound_->overlaps(wanted) &&
               !(may_share && other.options_.reuse_address);
    });
    return is_taken ? failure(std::errc::address_in_use) : Result<>{};
}

void Id::release_port() {
    if (!bound_) return;
    const auto [first, end] = port_holders().equal_range({space_, bound_->address.port});
    port_holders().erase(
        std::find_if(first, end, [this](const auto& entry) { return entry.second == this; }));
    bound_.reset();
}

// Replaces the connectors with ones that are bound to `local`.
Result<> Id::open_connectors(const Address& local, std::optional<ProtocolKind> only) {
    Adapters& adapters = Device::get().adapters();
    const Adapter* adapter = local.is_wildcard() ? nullptr : adapters.serving(local, space_, only);
    if (!local.is_wildcard() && adapter == nullptr)
        return failure(adapters.network().has(local) ? std::errc::no_such_device
                                                     : std::errc::address_not_available);
    std::vector<std::unique_ptr<Connector>> opened;
    for (const ProtocolKind protocol : {ProtocolKind::iwarp, ProtocolKind::roce}) {
        const bool is_needed = std::ranges::any_of(adapters.all(), [&](const Adapter& each) {
            return (adapter == nullptr || adapter == &each) && each.has_space(space_) &&
                   each.connects_by(space_) == protocol;
        });
        if (!is_needed) continue;
        auto connector = Device::get().protocol(protocol).make_connector(space_, type_);
        if (!connector) return failure(connector.error());
        (*connector)->set_events(*this);
        WEFT_TRY((*connector)->bind(opened.empty() ? local : opened.front()->local(), options_));
        opened.push_back(std::move(*connector));
    }
    opened.resize(2);
    connector_ = std::move(opened[0]);
    other_connector_ = std::move(opened[1]);
    adapter_ = adapter;
    release_port();
    bound_ = {connector_->local().unmapped(), options_.ipv6_only.value_or(false)};
    port_holders().emplace(PortKey{space_, bound_->address.port}, this);
    return {};
}

Result<> Id::listen_on_connectors() {
    announcements_.clear();
    for (Connector* connector : {connector_.get(), other_connector_.get()}) {
        if (connector == nullptr) continue;
        WEFT_TRY(connector->listen(options_));
        if (space_ == RDMA_PS_TCP)
            announcements_.push_back(announce_listener(connector->protocol(), connector->local().port));
    }
    return {};
}

Result<> Id::bind(const Address& local) {
    if (local.family == Address::Family::none) return failure(std::errc::address_family_not_supported);
    WEFT_TRY(expect(State::idle, "rdma_bind_addr"));
    WEFT_TRY(reopen_if_inherited());
    Device::get().adapters().catch_up();
    if (!options_.ipv6_only && local.family == Address::Family::ipv6 && local.is_wildcard())
        options_.ipv6_only = host_binds_ipv6_only();
    const Result<> allowed = may_bind_port(local.port) ? check_port(local, options_.reuse_address)
                                                       : failure(std::errc::permission_denied);
    if (const auto bound = allowed.and_then([&] { return open_connectors(local); }); !bound) {
        return refuse_quietly(bound.error(), "cannot bind to {}: {}", local.to_string(),
                              log::describe(bound.error()));
    }
    asked_for_any_port_ = local.port == 0;
    state_ = State::bound;
    return {};
}

Result<> Id::resolve_address(const Address& local, Address remote, Duration timeout) {
    if (remote.family == Address::Family::none) return failure(std::errc::address_family_not_supported);
    WEFT_TRY(reopen_if_inherited());
    if (state_ == State::idle && local.family != Address::Family::none) WEFT_TRY(bind(local));
    WEFT_TRY(expect(state_ == State::idle ? State::idle : State::bound, "rdma_resolve_addr"));
    if (state_ == State::bound && connector_->local().family != remote.family) {
        return refuse(std::errc::invalid_argument, "an id that is bound to {} cannot reach {}",
                      connector_->local().to_string(), remote.to_string());
    }
    if (remote.is_wildcard()) remote = loopback_like(remote);
    // NOLINTNEXTLINE(modernize-make-unique): that would have to move the timer.
    resolution_.reset(new Resolution{
        remote, Clock::now(), timeout, {Device::get().worker(), [this] { try_to_resolve(); }}});
    try_to_resolve();
    return {};
}

void Id::try_to_resolve() {
    using namespace std::chrono_literals;
    const Address remote = resolution_->remote;
    Result<bool> resolved = aim_at(remote);
    if (resolved == false) {
        const Duration waited = Clock::now() - resolution_->begun;
        if (waited < std::max<Duration>(resolution_->timeout, 100ms))
            return resolution_->timer.start(std::clamp<Duration>(waited, 100us, 50ms));
        resolved = failure(std::errc::timed_out);
    }
    resolution_.reset();
    if (resolved) return report(CmEvent::addr_resolved);
    log::warn("cannot reach {}: {}", remote.to_string(),
              resolved.error() == std::errc::timed_out
                  ? "no host answers for that address, or for its router's"
              : resolved.error() == std::errc::no_such_device
                  ? "its route leaves by an interface that has no device; see --device"
                  : log::describe(resolved.error()));
    report(CmEvent::addr_error, -static_cast<int>(resolved.error()));
}

// Returns false while the next hop's link address is unknown.
Result<bool> Id::aim_at(const Address& remote) {
    const auto transport = Device::get().worker().transport();
    if (!transport) return failure(transport.error());
    Adapters& adapters = Device::get().adapters();
    adapters.catch_up();
    const Result<Address> source =
        adapter_ != nullptr ? connector_->local() : (*transport)->source_for(remote);
    if (!source) return failure(source.error());
    // A group is reached through the interface of the bound address, whatever the routes say.
    if (!remote.unmapped().is_multicast()) {
        const auto is_known = (*transport)->find_neighbour(*source, remote);
        if (is_known != true) return is_known;
    }
    if (state_ == State::idle) WEFT_TRY(open_connectors(*source));
    if (adapter_ == nullptr) adapter_ = adapters.serving(*source, space_);
    if (adapter_ == nullptr) return failure(std::errc::no_such_device);
    if (adapter_->is_held_down) return failure(std::errc::network_down);
    if (connector_->protocol() != adapter_->connects_by(space_)) connector_.swap(other_connector_);
    other_connector_.reset();
    connector_->aim(*source, remote, options_);
    return true;
}

}  // namespace weft::provider::cm
