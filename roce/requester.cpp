#include "roce/requester.hpp"

#include "roce/segmentation.hpp"

namespace weft::roce {
namespace {

// Nothing slows a responder down, so a long Read is asked for in parts, as the window allows. The parts have
// a fixed size, because a repeated request must lie within the one that the responder remembers.
constexpr std::uint32_t packets_per_read_part = 32;

std::optional<ibv_wc_status> status_of(Nak nak) {
    switch (nak) {
        case Nak::invalid_request: return IBV_WC_REM_INV_REQ_ERR;
        case Nak::access: return IBV_WC_REM_ACCESS_ERR;
        case Nak::operation: return IBV_WC_REM_OP_ERR;
        default: return std::nullopt;
    }
}

}  // namespace

Requester::Requester(Context& context)
    : context_(context),
      queue_(context.qp.sends()),
      first_psn_(to_psn(context.attributes.sq_psn)),
      cursor_(queue_.retired()),
      begun_(cursor_),
      timer_(context.attributes, context.settings.link) {}

std::uint32_t Requester::packets_of(const SendRequest& request) const {
    return request.is_local() ? 0 : packets_for(request.length, context_.mtu());
}

std::uint32_t Requester::end_of_read_part(const SendRequest& request, std::uint32_t index) const {
    return std::min(packets_of(request), (index / packets_per_read_part + 1) * packets_per_read_part);
}

bool Requester::has_output() const {
    if (cursor_ == queue_.posted() || paused_until_ != never) return false;
    if (cursor_ == begun_ && context_.qp.state() != IBV_QPS_RTS) return false;
    const SendRequest& request = queue_[cursor_];
    // An earlier request may yet need the key, to be sent again.
    if (cursor_is_faulty_ || request.operation == Operation::invalidate) return cursor_ == queue_.retired();
    if (request.fenced && next_ == cursor_start_ && queries_ != 0) return false;
    if (request.is_local()) return true;

    if (next_ >= allowed_) return false;
    const Count in_flight = next_ - acknowledged_;
    if (!request.awaits_response()) return in_flight < window();
    // With a `max_rd_atomic` of 0 the request goes on, to fail.
    if (queries_ >= std::max<std::uint32_t>(context_.attributes.max_rd_atomic, 1)) return false;
    const auto index = static_cast<std::uint32_t>(next_ - cursor_start_);
    return in_flight == 0 || in_flight + end_of_read_part(request, index) - index <= window();
}

void Requester::fill(PacketBatch& batch, Instant now) {
    const Count sent_before = sent_;
    const Count first = next_;
    const bool from_oldest = first == acknowledged_;
    while (batch.has_room() && has_output()) {
        const SendRequest& request = queue_[cursor_];
        const auto done = advance(batch, request);
        cursor_is_faulty_ = !done;
        if (!done) {
            if (cursor_ == queue_.retired()) return fail(done.error());
            break;
        }
        sent_ = std::max(sent_, next_);
        begun_ = std::max(begun_, cursor_ + 1);
        if (next_ == cursor_start_ + packets_of(request)) {
            cursor_start_ = next_;
            ++cursor_;
        }
        if (request.is_local()) acknowledge_before(acknowledged_);
    }
    if (next_ != first) timer_.on_sent(now, from_oldest);
    if (sent_ != sent_before && timed_count_ == 0) {
        timed_count_ = sent_;
        timed_since_ = now;
    }
}

Result<void, ibv_wc_status> Requester::advance(PacketBatch& batch, const SendRequest& request) {
    if (request.is_local()) {
        if (cursor_ < begun_ || context_.qp.execute_local(request)) return {};
        return failure(QueuePair::status_of_failed(request));
    }
    if (next_ < sent_) {
        context_.counters.count(Counter::retransmission);
        context_.qp.count(&QpCounters::retransmissions);
    }
    const auto index = static_cast<std::uint32_t>(next_ - cursor_start_);
    return request.awaits_response() ? write_query(batch, request, index) : write_data(batch, request, index);
}

Result<void, ibv_wc_status> Requester::write_data(PacketBatch& batch, const SendRequest& request,
                                                  std::uint32_t index) {
    auto segment = segment_of(context_, request, index, first_psn_ + next_);
    if (!segment) return failure(IBV_WC_LOC_PROT_ERR);
    ++next_;
    // Ask at the end of a message, when the window closes, and often enough between to keep it open.
    segment->packet.ack_request = segment->packet.layout().last || next_ - acknowledged_ >= window() ||
                                  next_ == allowed_ || next_ % std::max(window() / 2, 1U) == 0;
    write_datagram(batch, context_.path, segment->packet, segment->payload);
    return {};
}

// Sends the request packet of a Read or an atomic.
Result<void, ibv_wc_status> Requester::write_query(PacketBatch& batch, const SendRequest& request,
                                                   std::uint32_t index) {
    if (context_.attributes.max_rd_atomic == 0) return failure(IBV_WC_LOC_QP_OP_ERR);
    if (index == 0 && !context_.qp.check_buffers(request)) return failure(IBV_WC_LOC_PROT_ERR);
    const std::uint32_t packets = end_of_read_part(request, index) - index;
    const std::uint32_t offset = index * context_.mtu();

    Packet packet = context_.packet(Opcode::read_request, first_psn_ + next_);
    packet.ack_request = true;
    packet.iova = request.remote_iova + offset;
    packet.key = request.remote_key;
    packet.length = std::min(request.length - offset, packets * context_.mtu());
    Result<Gathered, AccessError> payload;
    if (request.operation == Operation::atomic_write) {
        packet.opcode = Opcode::atomic_write;
        payload = context_.qp.gather(request, 0, request.length);
    } else if (request.operation == Operation::fetch_add) {
        packet.opcode = Opcode::fetch_add;
        packet.swap_or_add = request.compare_or_add;
    } else if (request.operation == Operation::compare_swap) {
        packet.opcode = Opcode::compare_swap;
        packet.swap_or_add = request.swap;
        packet.compare = request.compare_or_add;
    }
    if (!payload) return failure(IBV_WC_LOC_PROT_ERR);
    write_datagram(batch, context_.path, packet, *payload);
    next_ += packets;
    ++queries_;
    return {};
}

void Requester::on_response(const Packet& packet, Instant now) {
    const std::int32_t ahead = distance(first_psn_ + acknowledged_, packet.psn);
    if (ahead < 0) return timer_.on_repeated_answer();
    const Count count = acknowledged_ + static_cast<Count>(ahead);
    if (count >= sent_) return context_.counters.count(Counter::bad_response);

    const Count before = acknowledged_;
    const bool is_ack =
        packet.layout().kind == Kind::acknowledge && packet.syndrome.type == Syndrome::Type::ack;
    // Any response acknowledges all that came before it. If that includes a Read or an atomic whose own
    // response is missing, the response was lost.
    const bool in_order = acknowledge_before(is_ack ? count + 1 : count);
    if (in_order && packet.layout().kind != Kind::acknowledge) on_result(packet);
    if (context_.qp.state() == IBV_QPS_ERR) return;
    if (acknowledged_ != before) on_progress(acknowledged_ - before, now);

    if (!in_order) {
        on_loss(now);
    } else if (packet.layout().kind == Kind::acknowledge && !is_ack) {
        on_nak(packet.syndrome, now);
    }
}

void Requester::on_nak(Syndrome syndrome, Instant now) {
    if (syndrome.type == Syndrome::Type::rnr_nak) return on_rnr_nak(syndrome.value, now);
    if (syndrome == Syndrome::of(Nak::sequence)) return on_loss(now);
    const auto status = status_of(static_cast<Nak>(syndrome.value));
    if (syndrome.type != Syndrome::Type::nak || !status)
        return context_.counters.count(Counter::bad_response);
    fail(*status);
}

void Requester::on_rnr_nak(std::uint8_t timer_code, Instant now) {
    if (paused_until_ != never) return;
    context_.counters.count(Counter::rnr_nak_received);
    const std::uint8_t allowed = context_.attributes.rnr_retry;
    if (allowed != retry_forever && rnr_retries_++ >= allowed) return fail(IBV_WC_RNR_RETRY_EXC_ERR);
    paused_until_ = now + rnr_delay(timer_code);
    timer_.stop();
    probing_ = is_rnr_retry_ = true;
    go_back();
}

// Takes a Read response or an atomic's result, for the oldest packet that is not acknowledged.
void Requester::on_result(const Packet& packet) {
    const SendRequest& request = queue_[queue_.retired()];
    const auto index = static_cast<std::uint32_t>(acknowledged_ - oldest_start_);
    const std::uint32_t offset = index * context_.mtu();
    const bool is_atomic = packet.layout().kind == Kind::atomic_acknowledge;
    // The application reads an atomic's result as a number, so it is placed in host order.
    const ByteView bytes = is_atomic ? std::as_bytes(std::span{&packet.original, 1}) : packet.payload;
    const std::uint32_t left = request.operation == Operation::atomic_write ? 0 : request.length - offset;
    if (!request.awaits_response() || request.is_atomic() != is_atomic ||
        bytes.size() != std::min(context_.mtu(), left)) {
        context_.counters.count(Counter::bad_response);
        return fail(IBV_WC_BAD_RESP_ERR);
    }
    QueuePair& qp = context_.qp;
    if (!qp.scatter(request, offset, bytes)) return fail(IBV_WC_LOC_PROT_ERR);

    ++acknowledged_;
    if (index + 1 == end_of_read_part(request, index) && acknowledged_ <= next_) --queries_;
    if (index + 1 != packets_of(request)) return;
    if (request.invalidates && !qp.memory().invalidate(request.invalidate_key, qp.identity())) {
        return fail(IBV_WC_LOC_PROT_ERR);
    }
    complete_oldest();
    acknowledge_before(acknowledged_);
}

// Completes the requests that end before `count`, and returns whether it got that far.
bool Requester::acknowledge_before(Count count) {
    while (!drained() && !queue_[queue_.retired()].awaits_response()) {
        const Count end = oldest_start_ + packets_of(queue_[queue_.retired()]);
        acknowledged_ = std::min(count, end);
        if (acknowledged_ != end) break;
        complete_oldest();
    }
    return acknowledged_ == count;
}

void Requester::complete_oldest() {
    oldest_start_ = acknowledged_;
    context_.qp.complete_send(IBV_WC_SUCCESS);
}

void Requester::on_progress(Count packets, Instant now) {
    // An ACK for packets that were sent before we went back can overtake the cursor.
    if (next_ < acknowledged_ || cursor_ < queue_.retired()) go_back();
    window_.on_acknowledged(static_cast<std::uint32_t>(packets),
                            Window::largest(context_.settings.link.delay));
    if (timed_count_ != 0 && acknowledged_ >= timed_count_) {
        timer_.on_round_trip(now - timed_since_);
        timed_count_ = 0;
    }
    recovering_ = probing_ = is_rnr_retry_ = false;
    is_being_answered_ = !queue_.idle();
    rnr_retries_ = 0;
    paused_until_ = never;
    timer_.on_answer(now);
    if (acknowledged_ != next_) timer_.start(now);
}

// Every packet behind a lost one may report the loss again. One retransmission answers them all.
void Requester::on_loss(Instant now) {
    if (std::exchange(recovering_, true)) return;
    on_congestion();
    timer_.pause(now);
    go_back();
}

void Requester::on_notification(Instant now) {
    // A peer whose socket has overflowed tells all of its QPs, and an idle one had no part in that.
    if (acknowledged_ == sent_) return;
    on_congestion();
    timer_.on_notification(now);
}

// Rewinds to the oldest packet that is not acknowledged. `fill` then sends all from there again.
void Requester::go_back() {
    next_ = acknowledged_;
    cursor_ = queue_.retired();
    cursor_start_ = oldest_start_;
    cursor_is_faulty_ = false;
    queries_ = 0;
    timed_count_ = 0;  // Karn's rule: the answer could be to either copy.
}

void Requester::on_timer(Instant now, const LocalCauses& causes) {
    if (now >= paused_until_) paused_until_ = never;
    const RetryTimer::Action action = timer_.check(now, causes);
    if (action == RetryTimer::Action::wait) return;
    context_.counters.count(Counter::ack_timeout);
    if (action == RetryTimer::Action::give_up) return fail(IBV_WC_RETRY_EXC_ERR);
    recovering_ = probing_ = true;
    is_rnr_retry_ = is_being_answered_ = false;
    on_congestion();
    timer_.pause(now);
    go_back();
}

void Requester::fail(ibv_wc_status status) {
    context_.breakdown = explain(status);
    context_.qp.complete_send(status);
    context_.qp.set_state(IBV_QPS_ERR);
}

}  // namespace weft::roce
