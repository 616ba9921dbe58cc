#include "provider/iwarp/qp.hpp"

#include "core/settings/refusal.hpp"
#include "provider/iwarp/connection.hpp"

namespace weft::provider::iwarp {
namespace {

// INIT and RTR are both iWARP's Idle state.
bool may_move(ibv_qp_state from, ibv_qp_state to) {
    switch (to) {
        case IBV_QPS_INIT: return from <= IBV_QPS_RTR;
        case IBV_QPS_RTR: return from == IBV_QPS_INIT || from == IBV_QPS_RTR;
        case IBV_QPS_RTS: return from >= IBV_QPS_INIT && from <= IBV_QPS_RTS;
        case IBV_QPS_SQE: return false;
        default: return true;
    }
}

}  // namespace

IwarpQp::IwarpQp(Stack& stack, QueuePair& qp, const WorkerRef& worker, ibv_qp_attr& attributes)
    : stack_(stack), qp_(qp), worker_(worker), attributes_(attributes) {
    stack_.qps[qp_.number()] = this;
    // As on Linux's iWARP devices, a new QP is Idle at once.
    qp_.set_state(IBV_QPS_INIT);
}

IwarpQp::~IwarpQp() {
    stack_.qps.erase(qp_.number());
    qp_.set_state(IBV_QPS_RESET);
    on_modified();
}

Result<IwarpQp*> IwarpQp::find_free(Stack& stack, std::uint32_t number) {
    const auto entry = stack.qps.find(number);
    if (entry == stack.qps.end()) {
        return refuse(
            std::errc::invalid_argument,
            "there is no QP {}: an iWARP connection needs one, from rdma_create_qp or named by qp_num",
            number);
    }
    IwarpQp& qp = *entry->second;
    const bool is_connected_by_hand = qp.attributes_.ah_attr.port_num != 0;
    if (qp.connection_ != nullptr || is_connected_by_hand || qp.qp_.state() == IBV_QPS_ERR) {
        return refuse(std::errc::invalid_argument,
                      "QP {} is already connected, or in ERR: move it to RESET first", number);
    }
    WEFT_TRY(qp.worker().transport());
    return &qp;
}

void IwarpQp::attach(Connection& connection, mpa::ReadDepths depths, DataPath path) {
    path_ = path;
    connection_ = &connection;
    attributes_.max_dest_rd_atomic = static_cast<std::uint8_t>(depths.ird);
    attributes_.max_rd_atomic = static_cast<std::uint8_t>(depths.ord);
    qp_.set_state(IBV_QPS_RTS);
}

void IwarpQp::detach() {
    last_peer_ = std::exchange(connection_, nullptr)->peer();
    is_inherited_ = false;
}

void IwarpQp::resume() {
    if (connection_ != nullptr && !is_inherited_) connection_->transmit();
}

Address IwarpQp::peer() const { return connection_ != nullptr ? connection_->peer() : last_peer_; }

void IwarpQp::update_counters() {
    if (connection_ != nullptr) connection_->count_retransmissions();
}

Result<ibv_qp_state> IwarpQp::check_modify(const ibv_qp_attr& /*attributes*/, int mask, ibv_qp_state next) {
    if ((mask & (IBV_QP_AV | IBV_QP_DEST_QPN)) != 0) {
        return refuse(std::errc::not_supported,
                      "an iWARP QP runs over a TCP connection, so it cannot be connected by GID or LID: "
                      "use rdma_cm (perftest's -R), or run with `--protocol roce`");
    }
    if (!may_move(qp_.state(), next)) {
        return refuse(std::errc::invalid_argument, "QP {} cannot go from {} to {}", qp_.number(),
                      name_of(qp_.state()), name_of(next));
    }
    // SQD stands for iWARP's Closing state. It is how rdma_disconnect begins.
    return next == IBV_QPS_SQD && (connection_ == nullptr || is_inherited_) ? IBV_QPS_ERR : next;
}

void IwarpQp::on_modified() {
    if (connection_ == nullptr || qp_.state() == IBV_QPS_RTS) return;
    qp_.state() == IBV_QPS_SQD ? connection_->disconnect() : connection_->close();
}

void IwarpQp::on_fatal(std::string_view reason) {
    if (connection_ != nullptr) connection_->abort(reason);
}

bool IwarpQp::cut(std::string_view reason) {
    if (connection_ == nullptr) return false;
    qp_.fail(IBV_EVENT_QP_FATAL);
    on_fatal(reason);
    return true;
}

Result<> IwarpQp::admit(const ibv_send_wr& /*posted*/, SendRequest& request) {
    if (request.operation == Operation::send && request.has_immediate) {
        return refuse_request(qp_, request, "iWARP has no Send with Immediate; use Write with Immediate",
                              std::errc::not_supported);
    }
    if (request.operation == Operation::atomic_write)
        return refuse_request(qp_, request, "iWARP has no atomic Write: run with `--protocol roce`",
                              std::errc::not_supported);
    if (connection_ == nullptr) return {};
    return check_read_depth(qp_, request, attributes_.max_rd_atomic);
}

void IwarpQp::on_posted() {
    if (connection_ != nullptr) connection_->on_posted();
}

}  // namespace weft::provider::iwarp
