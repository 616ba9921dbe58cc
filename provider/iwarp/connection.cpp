#include "provider/iwarp/connection.hpp"

#include "core/base/log.hpp"
#include "core/queues/observer.hpp"

namespace weft::provider::iwarp {
namespace {

constexpr std::chrono::seconds terminate_timeout{5};
constexpr std::chrono::seconds rtr_response_timeout{2};
// The warning is delayed, because the initiator's first message may be on its way when a responder posts.
constexpr std::chrono::seconds held_requests_warning_delay{2};

}  // namespace

Connection::Connection(Stack& stack, IwarpQp& qp, const mpa::Agreement& agreement, DataPath path,
                       std::function<void()> on_ended)
    : stack_(stack),
      worker_(qp.worker()),
      qp_(&qp),
      on_ended_(std::move(on_ended)),
      warns_of_held_requests_(agreement.rtr == mpa::Rtr::none),
      explain_(worker_, [this] { explain_held_requests(); }),
      resume_(worker_, [this] { transmit(); }),
      nudge_(worker_,
             [this] {
                 endpoint_->nudge();
                 transmit();
             }),
      give_up_(worker_, [this] { give_up(); }) {
    qp.attach(*this, agreement.depths, path);
    endpoint_.emplace(qp.core(), agreement,
                      rdmap::Extensions{stack.settings.atomics, stack.settings.immediate_data});
    if (agreement.role == mpa::Role::initiator && agreement.rtr == mpa::Rtr::read) {
        nudge_.start(rtr_response_timeout);
    }
}

Connection::~Connection() {
    on_ended_ = nullptr;
    close();
}

void Connection::start(ParkedLink& parked) {
    link_ = parked.take();
    link_->pass_to(*this);
    if (&worker_ != &stack_.worker) worker_.get().opened_transport()->adopt(link_->stream());
    link_->stream().settle();
    worker_.get().on_other_activity();
    peer_ = link_->stream().remote();
    Observer::tell(
        [this](Observer& observer) { observer.on_connected(qp_->core(), link_->stream().local(), peer_); });
    // Our ready-to-receive message must go even if the peer has already spoken.
    transmit();
    on_received(parked.early_bytes());
    if (parked.closed()) on_closed(*parked.closed());
}

void Connection::on_posted() {
    if (warns_of_held_requests_ && endpoint_->holds_requests()) {
        warns_of_held_requests_ = false;
        explain_.start(held_requests_warning_delay);
    }
    transmit();
}

void Connection::explain_held_requests() const {
    if (!endpoint_->holds_requests()) return;
    log::warn(
        "QP {}: its requests wait for {} to send first, as a responder's must (RFC 5044 §7.1.2); "
        "a server that speaks first needs the client in peer-to-peer mode (see mpa.rtr)",
        qp_->core().number(), peer_.to_string());
}

void Connection::on_received(ByteView bytes) {
    if (qp_ == nullptr) return;
    if (is_closing_ && !qp_->core().sends().idle()) give_up_.start(stack_.settings.mpa.setup_timeout);
    endpoint_->on_bytes(bytes, stack_.spare_storage.at(worker_.get().index()));
    transmit();
}

void Connection::on_drained() {
    if (qp_ != nullptr) {
        if (is_closing_ && !qp_->core().sends().idle()) give_up_.start(stack_.settings.mpa.setup_timeout);
        endpoint_->on_sent();
        return transmit();
    }
    if (unsent_terminate_.empty()) return;  // We await the peer's FIN.
    link_->send_frame(worker_.get().batch(), unsent_terminate_);
    give_up_.stop();
    link_.reset();
}

void Connection::count_retransmissions() {
    if (qp_ == nullptr || !link_) return;
    // A socket that has been reset starts again from 0.
    const std::uint64_t total = std::max(link_->stream().retransmissions(), retransmissions_counted_);
    qp_->core().count(&QpCounters::retransmissions, total - std::exchange(retransmissions_counted_, total));
}

std::size_t Connection::max_fpdu() const {
    const std::uint32_t allowed = stack_.settings.mpa.max_fpdu;
    return allowed != 0 ? allowed : link_->stream().mss();
}

// While the stream is busy, requests gather in the send queue, and then leave together.
void Connection::transmit() {
    transport::Stream& stream = link_->stream();
    FrameBatch& batch = worker_.get().batch();
    for (bool has_sent = false; !endpoint_->ending() && !stream.busy() && endpoint_->has_output();
         has_sent = true) {
        if (stack_.is_paused) return;
        // One batch is a slice, after which other connections and threads get their turn.
        if (has_sent) return resume_.start_soon();
        batch.clear();
        endpoint_->fill(batch, max_fpdu());
        if (!batch.empty()) stream.send(batch);
        if (!stream.holds_unsent()) endpoint_->on_sent();
    }
    if (endpoint_->ending()) return terminate();
    if (is_closing_ && !stream.busy() && endpoint_->has_closed()) send_fin();
}

// RFC 5041 §6.2.1
void Connection::disconnect() {
    if (qp_ == nullptr || std::exchange(is_closing_, true)) return;
    qp_->core().set_state(IBV_QPS_SQD);
    give_up_.start(stack_.settings.mpa.setup_timeout);
    endpoint_->close();
    // A responder that may not speak yet has no way to send its requests.
    endpoint_->holds_requests() && !link_->stream().busy() ? send_fin() : transmit();
}

void Connection::send_fin() {
    count_retransmissions();
    link_->stream().shutdown();
    leave_qp();
}

// The peer has taken neither our Terminate, nor our last requests or our FIN. Its TCP may yet do so, and
// the stream goes on delivering what it has.
void Connection::give_up() {
    if (qp_ != nullptr)
        log_break("it did not take the last requests within mpa.setup_timeout of the disconnect");
    count_retransmissions();
    link_.reset();
    finish();
}

// RFC 5040 §6.2.1: our Terminate goes out, and then the stream is closed. The application is told at once.
void Connection::terminate() {
    log_break(describe(*endpoint_->ending()));
    count_retransmissions();
    FrameBatch& batch = worker_.get().batch();
    batch.clear();
    endpoint_->fill(batch, max_fpdu());
    if (!batch.empty() && link_->stream().busy()) {
        batch.for_each_of_last(batch.size(), [&](ByteView piece) {
            unsent_terminate_.insert(unsent_terminate_.end(), piece.begin(), piece.end());
        });
        give_up_.start(terminate_timeout);
    } else {
        if (!batch.empty()) link_->stream().send(batch);
        give_up_.stop();
        link_.reset();
    }
    finish();
}

void Connection::on_closed(std::errc reason) {
    count_retransmissions();
    give_up_.stop();
    link_.reset();
    if (qp_ != nullptr && (reason != std::errc{} || (!is_closing_ && endpoint_->in_mid_transfer()))) {
        log_break(reason != std::errc{} ? log::describe(reason)
                                        : "the peer closed it in the middle of a transfer");
        qp_->core().fail(IBV_EVENT_QP_FATAL);
    }
    finish();
}

void Connection::close() {
    if (qp_ == nullptr) return;
    count_retransmissions();
    give_up_.stop();
    link_.reset();
    finish();
}

void Connection::abort(std::string_view reason) {
    log_break(reason);
    count_retransmissions();
    link_->stream().abort();
    close();
}

void Connection::log_break(std::string_view reason) const {
    log::error("QP {}: the connection with {} broke: {}", qp_->core().number(), peer_.to_string(), reason);
}

void Connection::finish() {
    if (qp_ != nullptr) leave_qp();
    if (on_ended_) std::exchange(on_ended_, nullptr)();
}

void Connection::leave_qp() {
    resume_.stop();
    nudge_.stop();
    explain_.stop();
    endpoint_.reset();
    IwarpQp& qp = *std::exchange(qp_, nullptr);
    qp.detach();
    if (qp.core().state() != IBV_QPS_RESET) qp.core().set_state(IBV_QPS_ERR);
}

}  // namespace weft::provider::iwarp
