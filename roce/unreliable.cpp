#include "roce/unreliable.hpp"

#include "roce/segmentation.hpp"

namespace weft::roce {

bool UnreliableSender::has_output() const {
    return !context_.qp.sends().idle() && (context_.qp.state() != IBV_QPS_SQD || !drained());
}

const Destination* UnreliableSender::next_destination() const {
    const SendQueue& queue = context_.qp.sends();
    return queue.idle() ? nullptr : queue[queue.retired()].destination;
}

void UnreliableSender::fill(PacketBatch& batch) {
    QueuePair& qp = context_.qp;
    // One call serves one process, so that the caller can ask beforehand whether that has room.
    const auto process_of = [](const Destination* to) {
        return to != nullptr ? std::pair{to->path, to->qp_number >> 16} : std::pair<Path, std::uint32_t>{};
    };
    const auto process = process_of(next_destination());
    while (batch.has_room() && has_output() && process_of(next_destination()) == process) {
        const auto last = advance(batch, qp.sends()[qp.sends().retired()]);
        if (last && !*last) continue;
        index_ = 0;
        qp.complete_send(last ? IBV_WC_SUCCESS : last.error());
        // Only the send queue stops, until the application moves the QP back to RTS.
        if (last || qp.state() == IBV_QPS_SQE) continue;
        context_.breakdown = explain(last.error());
        qp.set_state(IBV_QPS_SQE);
    }
}

// Returns whether that finished the request.
Result<bool, ibv_wc_status> UnreliableSender::advance(PacketBatch& batch, const SendRequest& request) {
    if (context_.qp.state() == IBV_QPS_SQE) return failure(IBV_WC_WR_FLUSH_ERR);
    if (request.is_local()) {
        if (context_.qp.execute_local(request)) return true;
        return failure(QueuePair::status_of_failed(request));
    }
    const Destination* destination = request.destination;
    if (destination != nullptr && request.length > context_.mtu()) return failure(IBV_WC_LOC_LEN_ERR);
    auto segment = segment_of(context_, request, index_++, psn_);
    if (!segment) return failure(IBV_WC_LOC_PROT_ERR);
    psn_ = psn_ + 1;

    Packet& packet = segment->packet;
    if (destination != nullptr) {
        // A Q_Key with its top bit set is not the request's to choose: it stands for the QP's own.
        constexpr std::uint32_t controlled = 0x8000'0000;
        packet.qkey = (destination->qkey & controlled) != 0 ? context_.attributes.qkey : destination->qkey;
        packet.destination_qp = destination->qp_number & mask_24;
        packet.source_qp = context_.qp.number();
    }
    write_datagram(batch, destination != nullptr ? destination->path : context_.path, packet,
                   segment->payload);
    return packet.layout().last;
}

void UcReceiver::on_request(const Packet& packet) {
    const bool in_sequence = std::exchange(expected_, packet.psn + 1) == packet.psn;
    if (!in_sequence || packet.layout().first) placer_.abandon_message();
    if (!packet.layout().first && !placer_.inside_message()) {
        return context_.counters.count(Counter::out_of_sequence);
    }
    const auto placed = placer_.place(packet);
    if (placed) return;
    context_.counters.count(counter_for(placed.error()));
    placer_.abandon_message();
    if (placed.error() == Fault::receive_too_small || placed.error() == Fault::receive_unusable) {
        context_.breakdown = explain(placed.error());
        context_.qp.set_state(IBV_QPS_ERR);
    }
}

void receive_datagram(Context& context, const Received& received) {
    const Packet& packet = received.packet;
    QueuePair& qp = context.qp;
    if (packet.qkey != context.attributes.qkey) return context.counters.count(Counter::bad_qkey);

    const GlobalRouteHeader header = global_route_header(received);
    // As on rxe, a datagram that does not fit leaves the receive to the next one. A receive from an SRQ
    // cannot be put back for the other QPs, so that one fails.
    const Receive* receive = qp.current_receive();
    if (receive == nullptr) return context.counters.count(Counter::no_receive);
    const bool has_own_queue = qp.capacity().max_recv_wr != 0;
    if (has_own_queue && header.size() + packet.payload.size() > receive->capacity)
        return context.counters.count(Counter::bad_length);

    auto placed = fill_receive(qp, 0, header);
    if (placed) placed = fill_receive(qp, header.size(), packet.payload);
    if (!placed) {
        const Fault fault = fault_for(placed.error());
        // Anyone can send to a UD QP, so a message that is too long never costs the QP.
        if (fault != Fault::receive_unusable) return context.counters.count(counter_for(fault));
        context.breakdown = explain(fault);
        return qp.set_state(IBV_QPS_ERR);
    }
    // RoCE has no service levels. Cards put the header's kind there instead, and UCX relies on it.
    const bool ipv4 = received.path.source.family == Address::Family::ipv4;
    qp.complete_receive({.length = static_cast<std::uint32_t>(header.size() + packet.payload.size()),
                         .flags = IBV_WC_GRH | (packet.layout().immediate ? unsigned{IBV_WC_WITH_IMM} : 0U),
                         .immediate_or_key = packet.immediate_or_key,
                         .solicited = packet.solicited,
                         .source_qp = packet.source_qp,
                         .service_level = static_cast<std::uint8_t>(ipv4 ? 2 : 1),
                         .source_lid = context.lids.lid_of(received.path.source)});
}

}  // namespace weft::roce
