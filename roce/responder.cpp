#include "roce/responder.hpp"

#include <bit>

namespace weft::roce {
namespace {

// rxe and mlx5 round both depths up to a power of two, so a peer that agreed on three Reads sends four.
std::size_t depth_of(const ibv_qp_attr& attributes) {
    return attributes.max_dest_rd_atomic == 0 ? 0 : std::bit_ceil(std::size_t{attributes.max_dest_rd_atomic});
}

}  // namespace

Responder::Responder(Context& context)
    : context_(context),
      placer_(context),
      expected_(to_psn(context.attributes.rq_psn)),
      answers_(depth_of(context.attributes)) {}

void Responder::resize() {
    const std::size_t depth = depth_of(context_.attributes);
    for (; answers_.size() > depth; due_ -= due_ != 0 ? 1 : 0) answers_.pop();
    answers_.resize(depth);
    skip_answered();
}

void Responder::forget_answers() {
    if (failed_at_ || due_ == answers_.size()) return;
    due_ = answers_.size();
    pending_ack_.reset();
}

void Responder::on_request(const Packet& packet) {
    const std::int32_t ahead = distance(expected_, packet.psn);
    if (ahead < 0) return on_duplicate(packet);
    if (ahead > 0) {
        context_.counters.count(Counter::out_of_sequence);
        if (!std::exchange(awaiting_retry_, true)) pending_ack_ = Syndrome::of(Nak::sequence);
        return;
    }
    // A NAK for this PSN that has not left yet is now out of date, but it acknowledged earlier packets too.
    if (std::exchange(awaiting_retry_, false) && pending_ack_) pending_ack_ = Syndrome{};
    if (const auto done = execute(packet); !done) turn_down(done.error(), packet.psn);
}

Result<void, Fault> Responder::execute(const Packet& packet) {
    const Layout& layout = packet.layout();
    if (layout.is_query()) return accept_query(packet);
    if (layout.kind == Kind::unknown) return failure(Fault::bad_request);
    WEFT_TRY(placer_.place(packet));
    expected_ = expected_ + 1;
    if (layout.last) ++msn_;
    if (layout.last || packet.ack_request) pending_ack_ = Syndrome{};
    return {};
}

Result<void, Fault> Responder::accept_query(const Packet& packet) {
    // A requester that keeps to our depth has had the oldest answer by the time that it needs its slot.
    const bool has_room = !answers_.full() || (!answers_.empty() && answers_.front().sent_once);
    if (!has_room || placer_.inside_message()) return failure(Fault::bad_request);
    const Kind kind = packet.layout().kind;
    const bool has_payload = kind == Kind::atomic_write;
    if (packet.payload.size() != (has_payload ? AtomicOperation::size : 0) ||
        packet.length > max_message_size)
        return failure(Fault::bad_length);

    const std::uint32_t length = has_payload ? 0 : packet.length;
    Answer answer{.first = packet.psn,
                  .packets = packets_for(length, context_.mtu()),
                  .msn = msn_ + 1,
                  .kind = kind,
                  .key = packet.key,
                  .due = true,
                  .iova = packet.iova,
                  .length = length};
    if (kind == Kind::read_request) {
        if (!context_.qp.resolve_remote(packet.key, packet.iova, length, IBV_ACCESS_REMOTE_READ)) {
            return failure(Fault::bad_key);
        }
        context_.qp.count(Traffic::peer_read, length);
    } else {
        const auto original = execute_on_word(packet);
        if (!original) return failure(original.error());
        answer.original = *original;
    }

    if (answers_.full()) {
        answers_.pop();
        if (due_ != 0) --due_;
    }
    answers_.push(answer);
    skip_answered();
    expected_ = expected_ + answer.packets;
    ++msn_;
    pending_ack_.reset();  // The answer acknowledges all before it.
    return {};
}

// Carries out an atomic, or an atomic Write.
Result<std::uint64_t, Fault> Responder::execute_on_word(const Packet& packet) {
    const bool is_write = packet.opcode == Opcode::atomic_write;
    if (is_write && packet.length != AtomicOperation::size) return failure(Fault::bad_length);
    if (!context_.settings.atomics) return failure(Fault::bad_request);
    auto operation = packet.opcode == Opcode::fetch_add
                         ? AtomicOperation::fetch_add(packet.swap_or_add)
                         : AtomicOperation::compare_swap(packet.compare, packet.swap_or_add);
    if (is_write) {  // An atomic Write is a swap that compares no bit.
        operation.compare_mask = 0;
        std::memcpy(&operation.operand, packet.payload.data(), AtomicOperation::size);
    }
    const Access needed = is_write ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_ATOMIC;
    return execute_atomic(context_.qp, packet.key, packet.iova, operation, needed).map_error(fault_for);
}

// A Send or a Write is only acknowledged again. An atomic gets the result that it had the first time. A Read
// is carried out again, from the packet that the requester names, but never under another key.
void Responder::on_duplicate(const Packet& packet) {
    context_.counters.count(Counter::duplicate_request);
    const Kind kind = packet.layout().kind;
    if (!packet.layout().is_query()) {
        if (!pending_ack_) pending_ack_ = Syndrome{};
        return;
    }
    for (std::size_t i = answers_.size(); i-- != 0;) {
        Answer& answer = answers_[i];
        const auto index = static_cast<std::uint32_t>(distance(answer.first, packet.psn));
        if (index >= answer.packets) continue;
        const std::uint32_t length = kind == Kind::read_request ? packet.length : 0;
        if (answer.kind != kind || answer.key != packet.key ||
            packets_for(length, context_.mtu()) > answer.packets - index) {
            return context_.counters.count(Counter::bad_request);
        }
        answer.next_packet = index;
        answer.begun = false;
        answer.due = true;
        answer.iova = packet.iova;
        answer.length = length;
        due_ = std::min(due_, i);
        return;
    }
}

void Responder::turn_down(Fault fault, Psn psn) {
    context_.counters.count(counter_for(fault));
    awaiting_retry_ = true;
    if (fault == Fault::no_receive) {
        pending_ack_ = Syndrome{Syndrome::Type::rnr_nak, context_.attributes.min_rnr_timer};
        return;
    }
    failed_at_ = psn;
    context_.breakdown = explain(fault);
    pending_ack_ = Syndrome::of(fault == Fault::bad_key            ? Nak::access
                                : fault == Fault::receive_unusable ? Nak::operation
                                                                   : Nak::invalid_request);
    // The application hears of the fault by a completion, or else by an event.
    if (fault == Fault::receive_too_small || fault == Fault::receive_unusable) {
        context_.qp.set_state(IBV_QPS_ERR);
    } else {
        context_.qp.fail(fault == Fault::bad_key ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
    }
}

void Responder::fill(PacketBatch& batch) {
    while (batch.has_room() && due_ < answers_.size()) {
        write_answer(batch, answers_[due_]);
        skip_answered();
    }
    if (!batch.has_room() || !pending_ack_) return;
    // An ACK names the last packet that was carried out, and a NAK the first that was not.
    const bool is_ack = pending_ack_->type == Syndrome::Type::ack;
    write_acknowledge(batch, *pending_ack_, is_ack ? previous(expected_) : failed_at_.value_or(expected_));
    pending_ack_.reset();
}

void Responder::write_acknowledge(PacketBatch& batch, Syndrome syndrome, Psn psn) {
    Packet packet = context_.packet(Opcode::acknowledge, psn);
    packet.syndrome = syndrome;
    packet.msn = msn_;
    write_datagram(batch, context_.path, packet);
}

void Responder::skip_answered() {
    while (due_ < answers_.size() && !answers_[due_].due) ++due_;
}

void Responder::write_answer(PacketBatch& batch, Answer& answer) {
    const std::uint32_t size = std::min(answer.length, context_.mtu());
    const bool last = size == answer.length;
    Packet packet = context_.packet(Opcode::atomic_acknowledge, answer.first + answer.next_packet);
    packet.msn = answer.msn;
    packet.original = answer.original;
    if (answer.kind != Kind::atomic) {
        packet.opcode = answer.begun ? (last ? Opcode::read_response_last : Opcode::read_response_middle)
                                     : (last ? Opcode::read_response_only : Opcode::read_response_first);
    }
    const auto source = context_.qp.resolve_remote(answer.key, answer.iova, size, IBV_ACCESS_REMOTE_READ);
    if (!source && answer.sent_once) {
        // The first answer may well have arrived, and the key have been given back since. So the QP lives on,
        // and the NAK counts only with a requester that is still waiting.
        context_.counters.count(Counter::bad_rkey);
        answer.due = false;
        return write_acknowledge(batch, Syndrome::of(Nak::access), packet.psn);
    }
    if (!source) {
        answers_.clear();
        due_ = 0;
        return turn_down(Fault::bad_key, packet.psn);
    }
    write_datagram(batch, context_.path, packet, {.extents = {&*source, 1}});

    ++answer.next_packet;
    answer.begun = true;
    answer.iova = answer.iova + size;
    answer.length -= size;
    answer.due = !last;
    answer.sent_once |= last;
}

}  // namespace weft::roce
