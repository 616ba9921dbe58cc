#include "provider/roce/qp.hpp"

#include "core/refusal.hpp"

namespace weft::provider::rocev2 {
namespace {

using roce::Service;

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

RoceQp::RoceQp(Stack& stack, QueuePair& qp, ibv_qp_type type, ibv_qp_attr& attributes)
    : stack_(stack),
      qp_(qp),
      attributes_(attributes),
      endpoint_(qp, service_of(type), attributes, stack.gids().port_mtu(), stack.settings(),
                stack.counters()),
      timer_(stack.shard(), [this] { on_timer(); }) {
    stack_.add(*this);
}

RoceQp::~RoceQp() {
    if (is_awake) stack_.flush();  // The peer may be owed an acknowledgement.
    leave_window();
    stack_.groups().detach_everywhere(*this);
    stack_.remove(*this);
}

Result<ibv_qp_state> RoceQp::check_modify(const ibv_qp_attr& attributes, int mask, ibv_qp_state next) {
    WEFT_TRY(endpoint_.check_modify(attributes, mask, next));
    if ((mask & IBV_QP_AV) == 0) return next;
    const auto path = stack_.gids().path_of(attributes.ah_attr);
    if (!path) return failure(path.error());
    if (path->destination.is_multicast()) {
        return refuse(std::errc::invalid_argument, "QP {} cannot connect to {}: multicast is for UD",
                      number(), path->destination.host());
    }
    endpoint_.set_path(*path);
    return next;
}

void RoceQp::on_modified() {
    endpoint_.on_modified();
    if (endpoint_.requester() == nullptr) {
        leave_window();
    } else if (!share_) {
        share_.emplace(stack_.shared_windows(), endpoint_.peer(), attributes_.dest_qp_num, *this);
    }
    on_posted();
}

void RoceQp::leave_window() {
    if (RoceQp* next = share_ ? share_->settle(0, false) : nullptr) stack_.wake_soon(*next);
    share_.reset();
    has_turn_ = false;
}

void RoceQp::fill_in_turn(PacketBatch& batch, Instant now) {
    roce::Requester& requester = *endpoint_.requester();
    if (!has_turn_) requester.allow(share_->take_turn());
    endpoint_.fill(batch, now);
    const bool works = qp_.state() != IBV_QPS_ERR;
    has_turn_ = works && requester.has_output();
    RoceQp* next =
        share_->settle(works ? requester.packets_under_way() : 0, works && requester.awaits_allowance());
    if (next != nullptr) stack_.wake(*next);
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
    return stack_.groups().attach(*this, address_of(group), stack_.gids().interfaces());
}

Result<> RoceQp::detach_group(const ibv_gid& group) {
    return stack_.groups().detach(*this, address_of(group));
}

void RoceQp::on_packet(const roce::Received& received, Instant now) {
    endpoint_.on_packet(received, now);
    stack_.wake(*this);
}

bool RoceQp::fill(PacketBatch& batch, Instant now) {
    share_ && share_->is_crowded() ? fill_in_turn(batch, now) : endpoint_.fill(batch, now);
    if (const std::string_view reason = endpoint_.take_breakdown(); !reason.empty()) {
        const std::string peer =
            endpoint_.service() == Service::ud
                ? ""
                : fmt::format(" to QP {} at {}", attributes_.dest_qp_num, endpoint_.peer().host());
        log::warn("QP {}{} is now in {}: {}", number(), peer, name_of(qp_.state()), reason);
    }
    // Every acknowledgement puts the deadline off. Letting the timer fire in vain costs less than following.
    if (endpoint_.deadline() < timer_deadline_) timer_.start_at(timer_deadline_ = endpoint_.deadline());
    return endpoint_.has_output();
}

void RoceQp::on_timer() {
    timer_deadline_ = never;
    if (stack_.abandoned()) return;
    endpoint_.on_timer(Clock::now());
    on_posted();
}

}  // namespace weft::provider::rocev2
