#include "roce/placer.hpp"

namespace weft::roce {

Fault fault_for(Denial denial) {
    switch (denial.reason) {
        case Denial::Reason::no_receive: return Fault::no_receive;
        case Denial::Reason::bad_offset:
        case Denial::Reason::too_long: return Fault::receive_too_small;
        case Denial::Reason::bad_receive: return Fault::receive_unusable;
        case Denial::Reason::not_granted: return Fault::bad_key;
        default: return Fault::bad_request;
    }
}

Counter counter_for(Fault fault) {
    switch (fault) {
        case Fault::no_receive:
        case Fault::receive_unusable: return Counter::no_receive;
        case Fault::bad_length:
        case Fault::receive_too_small: return Counter::bad_length;
        case Fault::bad_key: return Counter::bad_rkey;
        default: return Counter::bad_request;
    }
}

std::string_view explain(Fault fault) {
    switch (fault) {
        case Fault::receive_too_small: return "the posted receive is too small for the peer's message";
        case Fault::receive_unusable: return "the posted receive's lkey, range or rights are wrong";
        case Fault::bad_key: return "the peer used an rkey, a range or rights that it was not granted";
        case Fault::bad_length: return "the peer's packet has a wrong length; is path_mtu the same there?";
        default:
            return "the peer's request is out of place, misaligned, turned off, or beyond max_dest_rd_atomic";
    }
}

Result<void, Fault> Placer::place(const Packet& packet) {
    const Layout& layout = packet.layout();
    if (layout.first ? inside_message() : kind_ != layout.kind) return failure(Fault::bad_request);
    if (layout.immediate && !context_.settings.immediate_data) return failure(Fault::bad_request);
    // Every packet but the last is full, and only an Only may be empty.
    const std::size_t size = packet.payload.size();
    const std::size_t least = !layout.last ? context_.mtu() : layout.first ? 0 : 1;
    if (size < least || size > context_.mtu()) return failure(Fault::bad_length);

    if (layout.first) offset_ = 0;
    WEFT_TRY(layout.kind == Kind::send ? place_send(packet) : place_write(packet));
    offset_ += static_cast<std::uint32_t>(size);
    kind_ = layout.last ? Kind::unknown : layout.kind;
    return {};
}

Result<void, Fault> Placer::place_send(const Packet& packet) {
    WEFT_TRY(fill_receive(context_.qp, offset_, packet.payload).map_error(fault_for));
    if (packet.layout().last) return deliver(packet, IBV_WC_RECV);
    return {};
}

Result<void, Fault> Placer::place_write(const Packet& packet) {
    QueuePair& qp = context_.qp;
    const Layout& layout = packet.layout();
    if (layout.first) {
        key_ = packet.key;
        iova_ = packet.iova;
        length_ = packet.length;
    }
    const std::size_t size = packet.payload.size();
    const std::uint32_t left = length_ - offset_;
    if (length_ > max_message_size || (layout.last ? size != left : size >= left))
        return failure(Fault::bad_length);
    // Check the whole message before placing any of it. A region may still go between two packets.
    if (layout.first && !layout.last && !qp.resolve_remote(key_, iova_, length_, IBV_ACCESS_REMOTE_WRITE)) {
        return failure(Fault::bad_key);
    }
    auto target = qp.resolve_remote(key_, iova_ + offset_, size, IBV_ACCESS_REMOTE_WRITE);
    if (layout.immediate && qp.current_receive() == nullptr) return failure(Fault::no_receive);
    if (!target) {
        // On UC the message is only dropped, and the receive serves the next one.
        if (layout.immediate && context_.service == Service::rc)
            qp.complete_receive({.status = IBV_WC_LOC_ACCESS_ERR});
        return failure(Fault::bad_key);
    }
    target->place(packet.payload);
    qp.count(Traffic::peer_write, size, layout.last);
    if (layout.immediate) return deliver(packet, IBV_WC_RECV_RDMA_WITH_IMM);
    return {};
}

Result<void, Fault> Placer::deliver(const Packet& packet, ibv_wc_opcode opcode) {
    const Layout& layout = packet.layout();
    const Delivery delivery{.opcode = opcode,
                            .length = offset_ + static_cast<std::uint32_t>(packet.payload.size()),
                            .flags = (layout.immediate ? unsigned{IBV_WC_WITH_IMM} : 0U) |
                                     (layout.invalidate ? unsigned{IBV_WC_WITH_INV} : 0U),
                            .immediate_or_key = packet.immediate_or_key,
                            .solicited = packet.solicited,
                            .source_qp = context_.attributes.dest_qp_num};
    if (!deliver_receive(context_.qp, delivery)) return failure(Fault::bad_key);
    return {};
}

}  // namespace weft::roce
