#include "ddp_rdmap/sender.hpp"

namespace weft::rdmap {
namespace {

Opcode send_opcode(const SendRequest& request) {
    if (request.invalidates) {
        return request.solicited ? Opcode::send_solicited_invalidate : Opcode::send_invalidate;
    }
    return request.solicited ? Opcode::send_solicited : Opcode::send;
}

STag stag_on_wire(STag stag, std::uint32_t length) {
    return length == 0 && stag == STag{0} ? placeholder_stag : stag;
}

// The sink is named by its first SGE. The response is placed through the request's SGE list and not through
// that STag, so a Read can scatter, and its buffers need no remote rights.
ReadRequest read_request_for(const SendRequest& request) {
    const Sge sink = request.sges.empty() ? Sge{} : request.sges.front();
    return {.sink_stag = sink.key == STag{0} ? placeholder_stag : sink.key,
            .sink_offset = wraps(sink.iova, request.length) ? Iova{0} : sink.iova,
            .length = request.length,
            .source_stag = stag_on_wire(request.remote_key, request.length),
            .source_offset = request.remote_iova};
}

}  // namespace

Sender::Sender(ReadQueues& read_queues, const mpa::Agreement& agreement)
    : read_queues_(read_queues),
      qp_(read_queues.qp),
      framer_(agreement.outbound),
      rtr_due_(agreement.role == mpa::Role::initiator ? agreement.rtr : mpa::Rtr::none),
      cursor_(qp_.sends().retired()) {}

bool Sender::has_work() const {
    return rtr_due_ != mpa::Rtr::none || !read_queues_.irq.empty() || request_is_ready();
}

bool Sender::request_is_ready() const {
    const SendQueue& queue = qp_.sends();
    if (cursor_ == close_at_.value_or(queue.posted())) return false;
    if (cursor_is_faulty_) return cursor_ == queue.retired();
    const SendRequest& request = queue[cursor_];
    if (request.fenced && read_queues_.oldest_posted() != nullptr) return false;
    // RFC 5040 §6.1. With an ORD of 0 the request goes on, to fail.
    return !request.awaits_response() ||
           read_queues_.orq.size() < std::max<std::size_t>(read_queues_.depths.ord, 1);
}

Step<> Sender::fill(FrameBatch& batch, std::size_t mulpdu) {
    batch_ = &batch;
    mulpdu_ = mulpdu;
    batch_points_to_memory_ = false;
    if (rtr_due_ != mpa::Rtr::none) write_rtr();
    while (batch.has_room()) {
        const bool can_request = request_is_ready();
        const bool can_respond = !read_queues_.irq.empty();
        if (!inside_message_) {
            // Taking turns keeps either kind from starving the other.
            turn_ = can_respond && (!can_request || turn_ == Turn::request) ? Turn::response : Turn::request;
        }
        if (turn_ == Turn::response) {
            Inbound& inbound = read_queues_.irq.front();
            // RFC 7306 §7: an atomic must not change what an earlier Read has yet to take away.
            if (batch_points_to_memory_ && std::holds_alternative<AtomicRequest>(inbound.work)) break;
            WEFT_TRY(write_response_segment(inbound));
        } else if (can_request) {
            WEFT_TRY(write_request_segment(qp_.sends()[cursor_]));
        } else {
            break;
        }
    }
    return {};
}

// RFC 6581 §9.2: an empty message tells the responder that it may begin to send.
void Sender::write_rtr() {
    const mpa::Rtr type = std::exchange(rtr_due_, mpa::Rtr::none);
    if (type == mpa::Rtr::read) {
        write_read_request({.sink_stag = placeholder_stag, .source_stag = placeholder_stag}, std::nullopt);
    } else if (type == mpa::Rtr::write) {
        begin_segment(Header::for_tagged(Opcode::write, placeholder_stag, Iova{0}), 0);
        framer_.finish();
    } else {
        write_message(Opcode::send, {});
    }
}

Step<> Sender::write_request_segment(const SendRequest& request) {
    if (request.is_local()) {
        if (const auto done = qp_.execute_local(request); !done) return hold_or_fail(request, done.error());
    } else if (request.awaits_response()) {
        if (read_queues_.depths.ord == 0) {
            read_queues_.fail_request(cursor_, IBV_WC_LOC_QP_OP_ERR);
            return failure(Ending{.cause = Ending::Cause::own_request,
                                  .detail = "a Read or atomic was posted, but the agreed ORD is 0"});
        }
        if (const auto fit = qp_.check_buffers(request); !fit) return hold_or_fail(request, fit.error());
        if (request.is_atomic()) {
            write_atomic_request(request);
        } else {
            write_read_request(read_request_for(request), cursor_);
        }
    } else if (immediate_due_) {
        // RFC 7306 §6: a Write with Immediate is a Write, and then a message of its own.
        write_message(request.solicited ? Opcode::immediate_solicited : Opcode::immediate,
                      ImmediateData{request.immediate}.emit());
        immediate_due_ = false;
    } else {
        const auto last = write_data_segment(request);
        if (!last) return hold_or_fail(request, last.error());
        immediate_due_ = *last && request.has_immediate;
        inside_message_ = !*last;
        cursor_is_faulty_ = false;
        if (!*last || immediate_due_) return {};
    }
    cursor_is_faulty_ = false;
    ++cursor_;
    return {};
}

// The requests before a faulty one are sound, so they get to finish first, unless it is half sent.
Step<> Sender::hold_or_fail(const SendRequest& request, AccessError error) {
    cursor_is_faulty_ = true;
    if (cursor_ != qp_.sends().retired() && !inside_message_) return {};
    read_queues_.fail_request(cursor_, QueuePair::status_of_failed(request));
    return failure(Ending{.cause = Ending::Cause::own_request, .detail = describe(error)});
}

// Returns whether that was the message's last segment (RFC 5041 §5.2).
Result<bool, AccessError> Sender::write_data_segment(const SendRequest& request) {
    Header header;
    if (request.operation == Operation::write) {
        header = Header::for_tagged(Opcode::write, stag_on_wire(request.remote_key, request.length),
                                    request.remote_iova + offset_);
    } else {
        header = Header::for_untagged(send_opcode(request), msn_of(Queue::send));
        header.message_offset = offset_;
        if (request.invalidates) header.stag = request.invalidate_key;
    }
    const auto size =
        static_cast<std::uint32_t>(std::min<std::size_t>(request.length - offset_, mulpdu_ - header.size()));
    header.last = offset_ + size == request.length;

    // An FPDU cannot be taken back once begun. And a region may have gone since the last segment.
    if (offset_ == 0 && !header.last) WEFT_TRY(qp_.check_buffers(request));
    const auto parts = qp_.gather(request, offset_, size);
    if (!parts) return failure(parts.error());
    begin_segment(header, size);
    parts->for_each_span([&](ByteView span) { lend(span); });
    framer_.finish();

    offset_ = header.last ? 0 : offset_ + size;
    if (header.last && !header.tagged) msn_of(Queue::send) = next(header.msn);
    return header.last;
}

void Sender::write_read_request(const ReadRequest& read, std::optional<SendQueue::Position> position) {
    read_queues_.orq.push({.position = position, .msn = msn_of(Queue::request), .read = read});
    write_message(Opcode::read_request, read.emit());
}

void Sender::write_atomic_request(const SendRequest& request) {
    const Msn msn = msn_of(Queue::request);
    const AtomicRequest atomic{
        .identifier = static_cast<std::uint32_t>(msn),
        .stag = request.remote_key,
        .offset = request.remote_iova,
        .operation = request.operation == Operation::fetch_add
                         ? AtomicOperation::fetch_add(request.compare_or_add)
                         : AtomicOperation::compare_swap(request.compare_or_add, request.swap)};
    read_queues_.orq.push({.position = cursor_, .msn = msn, .is_atomic = true});
    write_message(Opcode::atomic_request, atomic.emit());
}

// RFC 5040 §5.2.2, RFC 7306 §5.4: responses leave in the order in which the requests came.
Step<> Sender::write_response_segment(Inbound& inbound) {
    if (const auto* atomic = std::get_if<AtomicRequest>(&inbound.work)) {
        const auto response = read_queues_.execute(inbound.msn, *atomic);
        if (!response) return failure(response.error());
        inbound.work = *response;
    }
    if (auto* read = std::get_if<ReadRequest>(&inbound.work)) {
        const auto last = write_read_response(inbound.msn, *read);
        if (!last) return failure(last.error());
        inside_message_ = !*last;
        if (inside_message_) return {};
    } else {
        write_message(Opcode::atomic_response, std::get<AtomicResponse>(inbound.work).emit());
    }
    read_queues_.irq.pop();
    return {};
}

Step<bool> Sender::write_read_response(Msn msn, ReadRequest& read) {
    Header header = Header::for_tagged(Opcode::read_response, read.sink_stag, read.sink_offset);
    const auto size = static_cast<std::uint32_t>(std::min<std::size_t>(read.length, mulpdu_ - header.size()));
    header.last = size == read.length;
    auto source = read_queues_.resolve_source(msn, read, size);
    if (!source) return failure(source.error());

    begin_segment(header, size);
    while (!source->empty()) lend(source->take_span());
    framer_.finish();

    // RFC 5040 §4.8: a Terminate quotes the request as it then stands.
    read.sink_offset = read.sink_offset + size;
    read.source_offset = read.source_offset + size;
    read.length -= size;
    return header.last;
}

void Sender::write_terminate(FrameBatch& batch, const Terminate& terminate) {
    batch_ = &batch;
    write_message(Opcode::terminate, terminate.emit());
}

void Sender::begin_segment(const Header& header, std::size_t payload_size) {
    std::array<std::byte, Header::untagged_size> bytes{};
    framer_.begin(*batch_, header.size() + payload_size);
    framer_.copy(header.emit(bytes));
}

void Sender::lend(ByteView bytes) {
    framer_.borrow(bytes);
    batch_points_to_memory_ = true;
}

// This is only for the untagged messages that fit the smallest MULPDU.
void Sender::write_message(Opcode opcode, ByteView body) {
    Msn& msn = msn_of(queue_of(opcode));
    begin_segment(Header::for_untagged(opcode, std::exchange(msn, next(msn))), body.size());
    framer_.copy(body);
    framer_.finish();
}

}  // namespace weft::rdmap
