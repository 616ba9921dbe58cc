#include "provider/roce/qp.hpp"

#include "core/settings/refusal.hpp"

namespace weft::provider::rocev2 {
namespace {

using roce::Service;

// Our own overload may hide the answers of a peer on another host, but that peer may also be dead.
constexpr Duration longest_doubt = std::chrono::seconds{10};
constexpr Duration longest_silent_wait = std::chrono::seconds{5};

class Nowhere final : public PacketSink {
    MutableBytes begin_packet(const Path& /*path*/, std::size_t size) override {
        return std::span{bytes_}.first(size);
    }
    void end_packet() override {}
    void end_burst() override {}

    std::array<std::byte, PacketBatch::max_packet_size> bytes_{};
};

Service service_of(ibv_qp_type type) {
    return type == IBV_QPT_RC ? Service::rc : type == IBV_QPT_UC ? Service::uc : Service::ud;
}

}  // namespace

std::uint64_t send_operations_of(ibv_qp_type type, const Settings& settings) {
    const std::uint64_t all = common_send_operations(settings) |
                              (settings.immediate_data ? IBV_QP_EX_WITH_SEND_WITH_IMM : 0) |
                              (settings.atomics ? IBV_QP_EX_WITH_ATOMIC_WRITE : 0);
    constexpr std::uint64_t of_ud = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    constexpr std::uint64_t of_uc = of_ud | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
                                    IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW;
    return type == IBV_QPT_RC ? all : all & (type == IBV_QPT_UC ? of_uc : of_ud);
}

RoceQp::RoceQp(Stack& stack, const Adapter& adapter, QueuePair& qp, ibv_qp_type type, ibv_qp_attr& attributes)
    : stack_(stack),
      adapter_(adapter),
      qp_(qp),
      attributes_(attributes),
      endpoint_(qp, service_of(type), attributes, port_mtu(adapter), stack.settings(), stack.counters()),
      timer_(stack.worker(), [this] { on_timer(); }) {
    stack_.add(*this);
}

RoceQp::~RoceQp() {
    if (is_awake) stack_.flush();  // The peer may be owed an acknowledgement.
    leave_window();
    if (is_receiving_) stack_.set_receiving(*this, false);
    stack_.groups().detach_everywhere(*this);
    stack_.remove(*this);
}

Result<ibv_qp_state> RoceQp::check_modify(const ibv_qp_attr& attributes, int mask, ibv_qp_state next) {
    WEFT_TRY(endpoint_.check_modify(attributes, mask, next));
    if ((mask & IBV_QP_AV) == 0) return next;
    const auto path = stack_.path_of(adapter_, attributes.ah_attr);
    if (!path) return failure(path.error());
    if (path->destination.is_multicast()) {
        return refuse(std::errc::invalid_argument, "QP {} cannot connect to {}: multicast is for UD",
                      number(), path->destination.host());
    }
    const auto is_known = stack_.worker().transport().and_then([&](transport::Transport* transport) {
        return transport->find_neighbour(path->source, path->destination);
    });
    if (!is_known) {
        return refuse(is_known.error(), "QP {} cannot reach {} from {}: {}", number(),
                      path->destination.host(), path->source.host(), log::describe(is_known.error()));
    }
    if (!*is_known) return failure(std::errc::operation_in_progress);
    endpoint_.set_path(*path);
    return next;
}

void RoceQp::on_modified() {
    endpoint_.on_modified();
    if (qp_.state() == IBV_QPS_RESET) is_cut_ = false;
    endpoint_.set_lids(adapter_.port.lids);
    if (qp_.state() == IBV_QPS_RTR && !stack_.abandoned()) {
        stack_.port().review_routes();
        if (endpoint_.service() != Service::ud) path_ = route().path;
    }
    publish_state();
    if (endpoint_.requester() == nullptr) {
        leave_window();
    } else if (!share_) {
        share_.emplace(stack_.shared_windows(), endpoint_.peer(), attributes_.dest_qp_num, *this);
    }
    if (is_awake) stack_.unpark();  // It may have left the peer that it waited for.
    on_posted();
}

bool RoceQp::cut(std::string_view /*reason*/) {
    if (qp_.state() < IBV_QPS_RTR || qp_.state() == IBV_QPS_ERR) return false;
    return is_cut_ = true;
}

void RoceQp::publish_state() {
    if (std::exchange(is_receiving_, endpoint_.is_receiving()) == is_receiving_) return;
    stack_.set_receiving(*this, is_receiving_);
    // Overflows are dated when first seen, so asking now keeps old ones from counting for this connection.
    if (is_receiving_ && !stack_.abandoned()) (void)local_causes({});
}

void RoceQp::leave_window() {
    if (share_) {
        for (RoceQp* next : share_->settle(0, false)) {
            if (next != nullptr) stack_.wake_soon(*next);
        }
    }
    share_.reset();
    has_turn_ = false;
}

void RoceQp::fill_in_turn(PacketBatch& batch, Instant now) {
    roce::Requester& requester = *endpoint_.requester();
    if (!has_turn_)
        requester.allow(share_->take_turn(requester.is_rnr_retry(), requester.is_being_answered()));
    endpoint_.fill(batch, now);
    const bool works = qp_.state() != IBV_QPS_ERR;
    has_turn_ = works && requester.has_output();
    for (RoceQp* next :
         share_->settle(works ? requester.packets_under_way() : 0, works && requester.awaits_allowance())) {
        if (next != nullptr) stack_.wake(*next);
    }
}

Result<> RoceQp::admit(const ibv_send_wr& posted, SendRequest& request) {
    const Service service = endpoint_.service();
    const auto turn_down = [&](const char* reason) { return refuse_request(qp_, request, reason); };
    if (service == Service::rc) {
        if (qp_.state() == IBV_QPS_ERR) return {};
        return check_read_depth(qp_, request, attributes_.max_rd_atomic);
    }
    if (request.awaits_response() || request.invalidates)
        return turn_down("Reads, atomics and Sends with Invalidate need RC");
    if (service == Service::uc) return {};
    if (request.operation != Operation::send) return turn_down("UD has only Sends");
    const auto* handle = static_cast<const AddressHandle*>(posted.wr.ud.ah);
    if (handle == nullptr) return turn_down("a UD Send needs an address handle");
    request.destination = &(qp_.sends().destination_storage() = {handle->path, posted.wr.ud.remote_qpn,
                                                                 posted.wr.ud.remote_qkey});
    return {};
}

void RoceQp::on_posted() {
    stack_.wake(*this);
    stack_.flush();
}

Result<> RoceQp::attach_group(const ibv_gid& group) {
    if (endpoint_.service() != Service::ud) {
        return refuse(std::errc::invalid_argument, "QP {} is not UD, so it cannot join a multicast group",
                      number());
    }
    return stack_.groups().attach(*this, address_of(group), interfaces_of(adapter_));
}

Result<> RoceQp::detach_group(const ibv_gid& group) {
    return stack_.groups().detach(*this, address_of(group));
}

void RoceQp::on_packet(const roce::Received& received, Instant now) {
    if (is_silenced()) return;
    endpoint_.on_packet(received, now);
    has_reported_wait_ = false;
    // An ACK that passed earlier responses would tell the peer that they were lost.
    if (endpoint_.has_acknowledgements() && !stack_.is_queued(last_response_batch_))
        stack_.acknowledge_first(*this);
    stack_.wake(*this);
}

bool RoceQp::fill_acknowledgements(PacketBatch& batch) {
    endpoint_.fill_acknowledgements(batch);
    return endpoint_.has_acknowledgements();
}

bool RoceQp::report_congestion(bool overflowed) {
    const bool is_held_up = !std::exchange(was_served_, !is_awake) && endpoint_.has_responses();
    if (!overflowed && !is_held_up) return false;
    endpoint_.notify_of_congestion();
    stack_.acknowledge_first(*this);
    return true;
}

bool RoceQp::may_send() {
    const roce::Requester* requester = endpoint_.requester();
    return endpoint_.has_output() || (requester != nullptr && requester->awaits_allowance());
}

transport::RocePort::Route RoceQp::route() const {
    if (is_silenced()) {
        static auto* const nowhere = new Nowhere;
        return {.path = path_, .sink = nowhere};
    }
    if (const Destination* next = endpoint_.next_destination())
        return stack_.port().route_to(next->path, next->qp_number);
    return stack_.port().route_to(endpoint_.path(), attributes_.dest_qp_num);
}

bool RoceQp::fill(PacketBatch& batch, Instant now, DataPath path) {
    const std::size_t size_before = batch.size();
    if (endpoint_.has_responses()) last_response_batch_ = stack_.batch_number();
    share_ && share_->is_crowded() ? fill_in_turn(batch, now) : endpoint_.fill(batch, now);
    if (batch.size() != size_before) last_batch_ = stack_.batch_number(), path_ = path;
    was_served_ = true;
    publish_state();
    if (const std::string_view reason = endpoint_.take_breakdown(); !reason.empty()) {
        const std::string peer =
            endpoint_.service() == Service::ud
                ? ""
                : fmt::format(" to QP {} at {}", attributes_.dest_qp_num, endpoint_.peer().host());
        log::warn("QP {}{} is now in {}: {}", number(), peer, name_of(qp_.state()), reason);
    }
    follow_deadline();
    return endpoint_.has_output();
}

// Every acknowledgement puts the deadline off. Letting the timer fire in vain costs less than following that.
void RoceQp::follow_deadline() {
    if (endpoint_.deadline() < timer_deadline_) timer_.start_at(timer_deadline_ = endpoint_.deadline());
}

roce::LocalCauses RoceQp::local_causes(Duration silence) {
    if (is_silenced()) return {};
    transport::RocePort& port = stack_.port();
    const Instant now = Clock::now();
    // The peer is queried first, so that all that it has answered has arrived when we query our own socket.
    const auto peer = port.can_see_peer(endpoint_.path())
                          ? std::optional{port.intake_of(attributes_.dest_qp_num)}
                          : std::nullopt;
    const bool is_alive = peer && peer->is_open;
    if (!is_alive && silence > longest_doubt) return {};
    const auto own = port.own_intake();
    const Instant read_up_to = own.read_up_to >= now ? never : Instant::min();
    if (peer && !is_alive) return {.read_up_to = read_up_to};
    // A QP that waits for its turn on the link may not have asked for an ACK yet.
    const roce::Requester* requester = endpoint_.requester();
    const bool is_queued =
        stack_.is_queued(last_batch_) || (is_awake && requester != nullptr && requester->has_output());
    if (!peer) return {is_queued, own.overflowed_at, read_up_to};

    if (silence > longest_silent_wait && peer->read_up_to < now - longest_silent_wait &&
        !std::exchange(has_reported_wait_, true)) {
        log::warn("QP {} is waiting for QP {} at {}, whose process does not read its packets; is it stopped?",
                  number(), attributes_.dest_qp_num, endpoint_.peer().host());
    }
    return {is_queued, std::max(peer->overflowed_at, own.overflowed_at),
            std::min(peer->read_up_to, read_up_to)};
}

void RoceQp::on_timer() {
    timer_deadline_ = never;
    if (stack_.abandoned()) return;
    const Instant now = Clock::now();
    const roce::Requester* requester = endpoint_.requester();
    const auto since = requester != nullptr ? requester->unanswered_since(now) : std::nullopt;
    endpoint_.on_timer(now, since ? local_causes(now - *since) : roce::LocalCauses{});
    follow_deadline();  // The QP may wait long for its turn to `fill`, which also does this.
    on_posted();
}

}  // namespace weft::provider::rocev2
