#include "ddp_rdmap/receiver.hpp"

#include "core/queues/peer_requests.hpp"

namespace weft::rdmap {
namespace {

// RFC 5041 §7.2. DDP has no code for missing rights, so RDMAP's is used.
Fault tagged_buffer_fault(AccessError error) {
    switch (error) {
        case AccessError::wrong_owner: return Fault::tagged_stag_not_associated;
        case AccessError::no_rights:
        case AccessError::not_mapped: return Fault::protection_access_rights;
        case AccessError::out_of_bounds: return Fault::tagged_bounds;
        case AccessError::wraps: return Fault::tagged_offset_wraps;
        default: return Fault::tagged_invalid_stag;
    }
}

ibv_wc_status status_for_peers(Fault fault) {
    return is_access_fault(fault) ? IBV_WC_REM_ACCESS_ERR : IBV_WC_REM_INV_REQ_ERR;
}

}  // namespace

Receiver::Receiver(ReadQueues& read_queues, const mpa::Agreement& agreement, Extensions extensions)
    : read_queues_(read_queues),
      qp_(read_queues.qp),
      extensions_(extensions),
      rtr_is_send_(agreement.role == mpa::Role::responder && agreement.rtr == mpa::Rtr::send) {}

// RFC 5040 §7.1, rule 2: the Terminate quotes the segment's length and header.
auto Receiver::blame(const Segment& segment, Fault fault, std::string_view detail) {
    const auto length = static_cast<std::uint16_t>(segment.header.size() + segment.payload.size());
    return failure(Ending{.terminate = {.fault = fault, .segment_length = length, .header = segment.header},
                          .detail = detail});
}

Step<> Receiver::on_segment(ByteView ulpdu) {
    const auto header = Header::parse(ulpdu);
    forbid_rereading();
    if (!header) {
        return failure(Ending{.terminate = {.fault = header.error()},
                              .detail = "the ULPDU is shorter than a DDP header"});
    }
    const Segment segment{*header, ulpdu.subspan(header->size())};
    if (const auto sound = header->check(); !sound) return blame(segment, sound.error());
    WEFT_TRY(dispatch(segment));
    first_segment_ = false;
    inside_message_ = !header->last;
    return {};
}

Step<> Receiver::dispatch(const Segment& segment) {
    const Header& header = segment.header;
    if (header.opcode == Opcode::write) return on_write(segment);
    if (header.opcode == Opcode::read_response) return on_read_response(segment);

    // RFC 5041 §7.1, check 5. TCP keeps the order, so only the next message of a queue can be arriving.
    // A Terminate is heard whatever its number: answering it with another would hide its cause.
    Msn& expected = expected_msn_.at(static_cast<std::size_t>(header.queue));
    if (header.msn != expected && header.opcode != Opcode::terminate)
        return blame(segment, Fault::invalid_msn);
    if (header.last) expected = next(expected);

    const bool is_send = header.queue == Queue::send && header.opcode < Opcode::immediate;
    return is_send ? on_send(segment) : assemble(segment);
}

Step<> Receiver::on_write(const Segment& segment) {
    // RFC 5041 §7.1: check the whole segment before placing any of it.
    auto target = qp_.resolve_remote(segment.header.stag, segment.header.tagged_offset,
                                     segment.payload.size(), IBV_ACCESS_REMOTE_WRITE);
    if (!target) return blame(segment, tagged_buffer_fault(target.error()), describe(target.error()));
    target->place(segment.payload);
    const bool is_rtr = first_segment_ && segment.payload.empty();
    qp_.count(Traffic::peer_write, segment.payload.size(), segment.header.last && !is_rtr);

    if (std::exchange(write_is_whole_, segment.header.last)) write_length_ = 0;
    write_length_ += static_cast<std::uint32_t>(segment.payload.size());
    return {};
}

// RFC 5040 §5.2.2: responses come in the order of their Reads, and the sink may check that one matches.
Step<> Receiver::on_read_response(const Segment& segment) {
    if (read_queues_.orq.empty() || read_queues_.orq.front().is_atomic) {
        return blame(segment, Fault::unexpected_opcode, "no Read is waiting for a response");
    }
    Outbound& pending = read_queues_.orq.front();
    const ReadRequest& read = pending.read;
    const Header& header = segment.header;
    const auto size = static_cast<std::uint32_t>(segment.payload.size());

    if (size != 0) {
        if (header.stag != read.sink_stag) {
            return blame(segment, Fault::tagged_invalid_stag, "that is not the sink of the oldest Read");
        }
        if (wraps(header.tagged_offset, size)) return blame(segment, Fault::tagged_offset_wraps);
        const std::uint64_t offset = number(header.tagged_offset) - number(read.sink_offset);
        if (offset > read.length || size > read.length - offset || size > read.length - pending.received) {
            return blame(segment, Fault::tagged_bounds, "that is outside what the Read asked for");
        }
        const SendQueue::Position position = pending.position.value_or(0);  // The RTR has length 0.
        const auto placed =
            qp_.scatter(qp_.sends()[position], static_cast<std::uint32_t>(offset), segment.payload);
        if (!placed) return fail_own_request(position, placed.error());
        pending.received += size;
    }
    if (!header.last) return {};
    if (pending.received != read.length) {
        return blame(segment, Fault::stream_catastrophic, "the response is shorter than the Read");
    }
    if (pending.position && qp_.sends()[*pending.position].invalidates) {
        const auto done =
            qp_.memory().invalidate(qp_.sends()[*pending.position].invalidate_key, qp_.identity());
        if (!done) return fail_own_request(*pending.position, done.error());
    }
    read_queues_.orq.pop();
    read_queues_.retire();
    return {};
}

Step<> Receiver::on_send(const Segment& segment) {
    const Header& header = segment.header;
    // RFC 6581 §9.2: an RTR is not for the application.
    if (first_segment_ && rtr_is_send_ && header.last && segment.payload.empty()) return {};

    const auto placed = fill_receive(qp_, header.message_offset, segment.payload);
    if (placed) return header.last ? deliver_send(segment) : Step<>{};
    // RFC 5041 §7.1, checks 2 to 4 for an untagged buffer.
    constexpr std::string_view too_small = "the posted receive is too small";
    switch (placed.error().reason) {
        case Denial::Reason::no_receive: return blame(segment, Fault::no_buffer, "no receive was posted");
        case Denial::Reason::bad_offset: return blame(segment, Fault::invalid_offset, too_small);
        case Denial::Reason::too_long: return blame(segment, Fault::message_too_long, too_small);
        default:
            return failure(
                Ending{.cause = Ending::Cause::own_request, .detail = describe(placed.error().cause)});
    }
}

Step<> Receiver::deliver_send(const Segment& segment) {
    const Header& header = segment.header;
    // RFC 5041 §5.4: the last segment tells the length of the message.
    Delivery delivery{.length = header.message_offset + static_cast<std::uint32_t>(segment.payload.size()),
                      .solicited = is_solicited(header.opcode)};
    if (invalidates(header.opcode)) {
        delivery.flags = IBV_WC_WITH_INV;
        delivery.immediate_or_key = number(header.stag);
    }
    const auto delivered = deliver_receive(qp_, delivery);
    if (!delivered) return blame(segment, Fault::protection_cannot_invalidate, describe(delivered.error()));
    return {};
}

Step<> Receiver::assemble(const Segment& segment) {
    const Header& header = segment.header;
    ByteView body = segment.payload;
    if (!header.last || header.message_offset != 0) {
        const MutableBytes bytes = assemblies_.at(static_cast<std::size_t>(header.queue)).bytes;
        if (header.message_offset > bytes.size()) return blame(segment, Fault::invalid_offset);
        if (header.message_offset + body.size() > bytes.size())
            return blame(segment, Fault::message_too_long);
        copy_bytes(bytes.subspan(header.message_offset), body);
        if (!header.last) return {};
        body = bytes.first(header.message_offset + body.size());
    }
    // These few bytes are all that the parsers read, and a peer in shared memory cannot change the copy.
    std::array<std::byte, 2 * AtomicRequest::size> copy{};
    body = body.first(std::min(body.size(), copy.size()));
    copy_bytes(copy, body);
    forbid_rereading();
    body = std::span{copy}.first(body.size());
    switch (header.queue) {
        case Queue::send: return on_immediate(segment, body);
        case Queue::request: return on_request(segment, body);
        case Queue::atomic_response: return on_atomic_response(segment, body);
        default: return on_terminate(body);
    }
}

// RFC 7306 §6.3: Immediate Data uses up a receive, but places nothing in it.
Step<> Receiver::on_immediate(const Segment& segment, ByteView body) {
    if (!extensions_.immediate_data) return blame(segment, Fault::unexpected_opcode, "immediate_data is off");
    const auto immediate = ImmediateData::parse(body);
    if (!immediate) return blame(segment, immediate.error(), "Immediate Data must be 8 bytes");
    if (qp_.current_receive() == nullptr) return blame(segment, Fault::no_buffer, "no receive was posted");
    qp_.complete_receive({.opcode = IBV_WC_RECV_RDMA_WITH_IMM,
                          .length = std::exchange(write_length_, 0),
                          .flags = IBV_WC_WITH_IMM,
                          .immediate_or_key = immediate->value,
                          .solicited = is_solicited(segment.header.opcode)});
    return {};
}

Step<> Receiver::on_request(const Segment& segment, ByteView body) {
    const Msn msn = segment.header.msn;
    const bool has_slot = read_queues_.irq.size() < read_queues_.depths.ird;
    const auto beyond_ird = [&] {  // RFC 5040 §6.1
        return blame(segment, Fault::no_buffer, "more Reads and atomics are under way than IRD allows");
    };

    if (segment.header.opcode == Opcode::read_request) {
        const auto read = ReadRequest::parse(body);
        if (!read) return blame(segment, read.error(), "a Read Request must be 28 bytes");
        const bool is_rtr = first_segment_ && read->length == 0;
        if (!has_slot && !is_rtr) return beyond_ird();
        WEFT_TRY(read_queues_.resolve_source(msn, *read, read->length));
        read_queues_.irq.push({msn, *read});
        if (!is_rtr) qp_.count(Traffic::peer_read, read->length);
        return {};
    }

    if (!extensions_.atomics) return blame(segment, Fault::unexpected_opcode, "atomics are off");
    const auto atomic = AtomicRequest::parse(body);
    if (!atomic) return blame(segment, atomic.error(), "the Atomic Request has a wrong size or code");
    if (!has_slot) return beyond_ird();
    // RFC 7306 §7: an earlier Read must not see the result. With none in the way, later messages do.
    const Ring<Inbound>& queue = read_queues_.irq;
    if (!queue.empty() && !std::holds_alternative<AtomicResponse>(queue[queue.size() - 1].work)) {
        read_queues_.irq.push({msn, *atomic});
        return {};
    }
    return read_queues_.execute(msn, *atomic).map([&](AtomicResponse response) {
        read_queues_.irq.push({msn, response});
    });
}

Step<> Receiver::on_atomic_response(const Segment& segment, ByteView body) {
    if (read_queues_.orq.empty() || !read_queues_.orq.front().is_atomic) {
        return blame(segment, Fault::no_buffer, "no atomic is waiting for a response");
    }
    const Outbound& pending = read_queues_.orq.front();
    const auto response = AtomicResponse::parse(body);
    if (!response) return blame(segment, response.error(), "an Atomic Response must be 12 bytes");
    if (Msn{response->identifier} != pending.msn) {
        return blame(segment, Fault::stream_catastrophic, "its identifier is not that of the oldest atomic");
    }
    // The application reads the result as a number, so it is placed in host order.
    const SendQueue::Position position = pending.position.value_or(0);
    const auto placed =
        qp_.scatter(qp_.sends()[position], 0, std::as_bytes(std::span{&response->original, 1}));
    if (!placed) return fail_own_request(position, placed.error());
    read_queues_.orq.pop();
    read_queues_.retire();
    return {};
}

// Sends and Writes complete when they leave, so only a Read or atomic can still be told what it did wrong.
Step<> Receiver::on_terminate(ByteView body) {
    const Terminate terminate = Terminate::parse_any_dialect(body);
    const std::optional<Header>& quoted = terminate.header;
    for (std::size_t i = 0; i < read_queues_.orq.size(); ++i) {
        const Outbound& pending = read_queues_.orq[i];
        const bool blamed =
            quoted ? !quoted->tagged && quoted->queue == Queue::request && quoted->msn == pending.msn
                   : layer_of(terminate.fault) == 0 && type_of(terminate.fault) != 0;
        if (!blamed || !pending.position) continue;
        read_queues_.fail_request(*pending.position, status_for_peers(terminate.fault));
        break;
    }
    return failure(Ending{.cause = Ending::Cause::peer_terminate, .terminate = terminate});
}

Step<> Receiver::fail_own_request(SendQueue::Position position, AccessError error) {
    read_queues_.fail_request(position, IBV_WC_LOC_PROT_ERR);
    return failure(Ending{.cause = Ending::Cause::own_request, .detail = describe(error)});
}

}  // namespace weft::rdmap
