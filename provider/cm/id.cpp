#include "provider/cm/id.hpp"

#include "core/settings/refusal.hpp"
#include "provider/abi/cm_id.hpp"
#include "provider/cm/other_protocol.hpp"
#include "provider/engine/oom_reserve.hpp"

namespace weft::provider::cm {
namespace {

// Programs pass 0 or 1 and mean "some", since InfiniBand's connection manager retries where TCP cannot.
constexpr std::uint32_t min_backlog = 1024;
constexpr std::uint32_t max_backlog = 16'384;

struct Membership {
    Id* id;
    std::uint64_t user;
    Address group;
    std::uint32_t events_delivered = 0;
};

// Handles are kept small, because librdmacm indexes a table with them.
struct Table {
    std::vector<std::unique_ptr<Id>> ids;
    std::vector<std::uint32_t> free_handles;
    std::map<std::uint32_t, Membership> memberships;
    std::uint32_t last_membership = 0;
};

Table& table() {
    static auto& instance = *new Table;  // It is never destroyed, like the device.
    return instance;
}

Result<> check_depths(const ConnectionParameters& parameters) {
    const Settings& settings = Device::get().settings();
    WEFT_TRY(check_limit(settings, "max_ird", settings.max_ird, parameters.responder_resources));
    return check_limit(settings, "max_ord", settings.max_ord, parameters.initiator_depth);
}

}  // namespace

void CmChannel::on_closed() {
    const auto keep_alive = shared_from_this();
    while (!handles_.empty()) Id::destroy(*Id::find(*handles_.begin()));
}

Id::Id(std::uint32_t handle, std::uint64_t user, std::unique_ptr<Connector> connector)
    : handle_(handle), user_(user), connector_(std::move(connector)) {
    connector_->set_events(*this);
}

Id& Id::create(std::shared_ptr<CmChannel> channel, std::uint64_t user, std::unique_ptr<Connector> connector) {
    auto& ids = table().ids;
    auto& free_handles = table().free_handles;
    if (free_handles.empty()) {
        ids.emplace_back();
        free_handles.push_back(static_cast<std::uint32_t>(ids.size() - 1));
    }
    const std::uint32_t handle = free_handles.back();
    ids[handle].reset(new Id{handle, user, std::move(connector)});
    free_handles.pop_back();
    ids[handle]->join(std::move(channel));
    return *ids[handle];
}

void Id::set_kind(rdma_ucm_port_space space, ibv_qp_type type) {
    space_ = space;
    type_ = type;
    is_datagram_ = space == RDMA_PS_UDP || type == IBV_QPT_UD;
}

Id* Id::find(std::uint32_t handle) {
    return handle < table().ids.size() ? table().ids[handle].get() : nullptr;
}

void Id::on_address_gone(const Address& address) {
    for (const auto& id : table().ids) {
        if (id && id->adapter_ != nullptr && id->state_ != State::finished &&
            id->connector_->local().unmapped().same_host(address))
            id->report(CmEvent::addr_change);
    }
}

// As in Linux, a listener on a wildcard address shows on every device.
void Id::list(std::vector<weft::stats::ResourceRow>& rows) {
    constexpr auto linux_states = std::to_array<std::uint8_t>({0, 7, 8, 2, 4, 5, 5, 5, 5, 6});
    for (const auto& id : table().ids) {
        for (const Adapter& adapter : Device::get().adapters().all()) {
            if (!id || (id->adapter_ != nullptr ? id->adapter_ != &adapter : id->state_ != State::listening))
                continue;
            rows.push_back({.device = weft::stats::Name::of(adapter.spec.name),
                            .kind = weft::stats::ResourceRow::Kind::cm_id,
                            .state = linux_states.at(static_cast<std::size_t>(id->state_)),
                            .port_space = static_cast<std::uint16_t>(id->space_),
                            .key = id->qp_number_,
                            .qp_type = id->is_datagram_ ? IBV_QPT_UD : IBV_QPT_RC,
                            .local = id->connector_->local(),
                            .remote = id->connector_->remote()});
        }
    }
}

std::uint32_t Id::unacknowledged_events() const {
    const std::uint32_t acknowledged =
        abi::acknowledged_cm_events(user_, handle_).value_or(events_delivered_);
    return events_delivered_ - std::min(acknowledged, events_delivered_);
}

std::uint32_t Id::destroy(Id& id) {
    while (!id.memberships_.empty()) (void)leave_group(id.memberships_.back());
    id.release_port();
    id.other_connector_.reset();
    id.connector_.reset();
    // Nobody else knows of the connections whose requests were never read.
    for (const Event& event : id.withdraw_events()) {
        event.count_as_read();
        if (event.subject != &id) destroy(*event.subject);
    }
    id.join(nullptr);
    const std::uint32_t delivered = id.events_delivered_;
    table().free_handles.push_back(id.handle_);
    table().ids[id.handle_].reset();
    return delivered;
}

void Id::join(std::shared_ptr<CmChannel> channel) {
    if (channel_) channel_->handles_.erase(handle_);
    channel_ = std::move(channel);
    if (channel_) channel_->handles_.insert(handle_);
}

void Event::count_as_read() const {
    --owner->unread_events_;
    --subject->unread_events_;
}

void Id::push(const Event& event) {
    channel_->push(event);
    ++event.owner->unread_events_;
    ++event.subject->unread_events_;
}

std::vector<Event> Id::withdraw_events() {
    std::vector<Event> withdrawn;
    if (unread_events_ == 0) return withdrawn;  // A search would make destroying n ids cost n squared.
    channel_->withdraw_if([&](const Event& event) {
        const bool is_ours = event.owner == this || event.subject == this;
        if (is_ours) withdrawn.push_back(event);
        return is_ours;
    });
    return withdrawn;
}

std::uint32_t Id::migrate(const std::shared_ptr<CmChannel>& channel) {
    channel->watched_by_ = 0;
    for (const Event& event : withdraw_events()) {
        if (event.subject != this) event.subject->join(channel);
        channel->push(event);
    }
    join(channel);
    return events_delivered_;
}

Result<> Id::expect(State state, const char* call) const {
    static constexpr std::array names{"unbound",        "bound",      "listening", "address-resolved",
                                      "route-resolved", "connecting", "answered",  "requested",
                                      "connected",      "finished"};
    if (resolution_)
        return refuse_quietly(std::errc::invalid_argument, "{} must wait until the address is resolved",
                              call);
    if (state_ == state) return {};
    return refuse_quietly(std::errc::invalid_argument, "{} needs an id that is {}, but this one is {}", call,
                          names.at(static_cast<std::size_t>(state)),
                          names.at(static_cast<std::size_t>(state_)));
}

// IP has found the route along with the address.
Result<> Id::resolve_route() {
    WEFT_TRY(expect(State::address_resolved, "rdma_resolve_route"));
    report(CmEvent::route_resolved);
    return {};
}

Result<> Id::listen(std::uint32_t backlog) {
    if (state_ == State::idle) WEFT_TRY(bind({.family = Address::Family::ipv4}));
    if (state_ != State::listening) {
        WEFT_TRY(expect(State::bound, "rdma_listen"));
        if (options_.reuse_address) WEFT_TRY(check_port(connector_->local(), false));
        if (!is_inherited()) WEFT_TRY(listen_on_connectors());
        options_.reuse_address = false;
    }
    backlog_ = std::clamp(backlog, min_backlog, max_backlog);
    state_ = State::listening;
    take_over_if_inherited();
    return {};
}

// The next three change the state first, because the connector may report an event before it returns.
Result<> Id::check_port_is_up() const {
    if (adapter_ == nullptr || !adapter_->is_held_down) return {};
    return refuse(std::errc::network_down, "{} cannot connect until `weft ctl` takes its port up",
                  adapter_->spec.name);
}

Result<> Id::connect(const ConnectionParameters& parameters) {
    WEFT_TRY(expect(State::route_resolved, "rdma_connect"));
    WEFT_TRY(check_depths(parameters));
    WEFT_TRY(reopen_if_inherited());
    WEFT_TRY(check_port_is_up());
    qp_number_ = parameters.qp_num;
    state_ = State::connecting;
    return connector_->connect(parameters, options_).or_else([&](auto) { state_ = State::route_resolved; });
}

Result<> Id::accept(std::uint64_t user, const ConnectionParameters& parameters) {
    WEFT_TRY(expect(State::requested, "rdma_accept"));
    WEFT_TRY(check_port_is_up());
    WEFT_TRY(check_depths(parameters));
    WEFT_TRY(reopen_if_inherited());
    user_ = user;
    qp_number_ = parameters.qp_num;
    state_ = State::connected;
    return connector_->accept(parameters).or_else([&](auto) { state_ = State::requested; });
}

Result<> Id::establish() {
    WEFT_TRY(expect(State::responded, "rdma_establish"));
    WEFT_TRY(reopen_if_inherited());
    state_ = State::connected;
    return connector_->establish().or_else([&](auto) { state_ = State::responded; });
}

Result<> Id::reject(ByteView private_data, std::uint8_t reason) {
    if (state_ != State::responded) WEFT_TRY(expect(State::requested, "rdma_reject"));
    WEFT_TRY(connector_->reject(private_data, reason));
    state_ = State::finished;
    return {};
}

Result<> Id::write_event(CmEvent event, int status, std::uint64_t argument) {
    if (event != CmEvent::user && event != CmEvent::internal) return failure(std::errc::invalid_argument);
    push({this, this, event, status, EventParameters{argument}});
    return {};
}

// Both sides call rdma_disconnect, often after the connection has ended.
Result<> Id::disconnect() {
    if (state_ < State::connecting) return expect(State::connected, "rdma_disconnect");
    closer_ = this_thread();
    return connector_->disconnect();
}

// Programs free everything when they get DISCONNECTED, and destroying a QP discards its completions.
void Id::start_turns() {
    std::vector<pid_t> threads{closer_};
    const auto qp = Device::get().qp_threads().find(qp_number_);
    if (qp != Device::get().qp_threads().end()) qp->second(threads);
    std::ranges::sort(threads);
    for (const pid_t thread : std::span{threads.begin(), std::unique(threads.begin(), threads.end())}) {
        if (thread != 0) turns_.emplace_back(thread);
    }
}

Result<std::uint32_t> Id::join_group(std::uint64_t user, const Address& group) {
    const auto parameters = connector_->join(group, options_);
    if (!parameters) return failure(parameters.error());
    const std::uint32_t handle = ++table().last_membership;
    table().memberships[handle] = {this, user, group};
    memberships_.push_back(handle);
    push({this, this, CmEvent::multicast_join, 0, *parameters, handle});
    return handle;
}

Result<std::uint32_t> Id::leave_group(std::uint32_t membership) {
    const auto node = table().memberships.extract(membership);
    if (!node) return failure(std::errc::no_such_file_or_directory);
    Id& id = *node.mapped().id;
    id.connector_->leave(node.mapped().group);
    id.channel_->withdraw_if([&](const Event& event) {
        if (event.membership == membership) event.count_as_read();
        return event.membership == membership;
    });
    std::erase(id.memberships_, membership);
    return node.mapped().events_delivered;
}

void Id::report(CmEvent event, int status, const EventParameters& parameters) {
    if (event == CmEvent::rejected || event == CmEvent::unreachable)
        check_for_other_protocol(connector_->protocol(), connector_->remote());
    switch (event) {
        case CmEvent::addr_resolved: state_ = State::address_resolved; break;
        case CmEvent::route_resolved: state_ = State::route_resolved; break;
        case CmEvent::connect_response: state_ = State::responded; break;
        case CmEvent::established: state_ = State::connected; break;
        case CmEvent::connect_error:
        case CmEvent::unreachable:
        case CmEvent::rejected:
        case CmEvent::disconnected: state_ = State::finished; break;
        default: break;
    }
    if (event == CmEvent::disconnected) start_turns();
    if (user_ != 0) push({this, this, event, status, parameters});
}

bool Id::report_request(std::unique_ptr<Connector> connector, const EventParameters& parameters) {
    Adapters& adapters = Device::get().adapters();
    adapters.catch_up();
    const Adapter* adapter =
        adapter_ != nullptr ? adapter_ : adapters.serving(connector->local(), space_, connector->protocol());
    if (adapter == nullptr || adapter->is_held_down || !replenish_oom_reserve()) return false;
    if (unread_requests_ >= backlog_) {
        if (std::exchange(has_warned_of_backlog_, true)) return false;
        log::warn("{} requests wait unread at {}, so more are turned away: call rdma_get_cm_event sooner",
                  unread_requests_, connector_->local().to_string());
        return false;
    }
    Id& requested = create(channel_, 0, std::move(connector));
    requested.state_ = State::requested;
    requested.options_ = options_;
    requested.adapter_ = adapter;
    requested.set_kind(space_, type_);
    ++unread_requests_;
    push({this, &requested, CmEvent::connect_request, 0, parameters});
    return true;
}

rdma_ucm_event_resp Id::deliver(const Event& event) {
    event.count_as_read();
    Membership* membership = event.membership != 0 ? &table().memberships.at(event.membership) : nullptr;
    ++(membership != nullptr ? membership->events_delivered : event.owner->events_delivered_);
    if (event.type == CmEvent::connect_request) --event.owner->unread_requests_;
    return {.uid = membership != nullptr ? membership->user : event.owner->user_,
            .id = event.subject->handle_,
            .event = static_cast<std::uint32_t>(event.type),
            .status = static_cast<std::uint32_t>(event.status),
            .param = event.parameters.either};
}

}  // namespace weft::provider::cm
