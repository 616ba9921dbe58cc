#include "roce/endpoint.hpp"

#include "core/settings/refusal.hpp"

namespace weft::roce {
namespace {

constexpr Duration time_between_notifications = std::chrono::microseconds{50};

}  // namespace

Endpoint::Endpoint(QueuePair& qp, Service service, ibv_qp_attr& attributes, ibv_mtu port_mtu,
                   const Settings& settings, Counters& counters)
    : context_{qp, settings, counters, service, attributes}, port_mtu_(port_mtu) {
    reset();
}

void Endpoint::reset() {
    requester_.reset();
    responder_.reset();
    sender_.reset();
    uc_receiver_.reset();
    context_.attributes = {.path_mtu = port_mtu_};
    packets_heard_ = 0;
    notification_due_ = false;
}

Result<> Endpoint::check_modify(const ibv_qp_attr& change, int mask, ibv_qp_state next) const {
    WEFT_TRY(roce::check_modify(service(), context_.qp.state(), next, change, mask));
    if (next != IBV_QPS_SQD || !draining()) return {};
    return refuse(std::errc::device_or_resource_busy,
                  "ibv_modify_qp: QP {} is still draining; wait for IBV_EVENT_SQ_DRAINED",
                  context_.qp.number());
}

void Endpoint::on_modified() {
    const ibv_qp_state state = context_.qp.state();
    const bool reliable = service() == Service::rc;
    if (state == IBV_QPS_RESET) reset();
    if (state == IBV_QPS_RTR && reliable) responder_.emplace(context_);
    if (state == IBV_QPS_RTR && service() == Service::uc) uc_receiver_.emplace(context_);
    if (state == IBV_QPS_RTS && reliable && !requester_) requester_.emplace(context_);
    if (state == IBV_QPS_RTS && !reliable && !sender_) sender_.emplace(context_);
    if (state == IBV_QPS_SQD && responder_) responder_->resize();
    if (state != IBV_QPS_SQD) context_.attributes.en_sqd_async_notify = 0;
    settle();
}

void Endpoint::set_path(const Path& path) {
    context_.path = path;
    // RC slows down when told to, so a router may mark its packets instead of dropping them.
    context_.path.traffic_class &= static_cast<std::uint8_t>(~Path::ecn_mask);
    if (service() == Service::rc) context_.path.traffic_class |= Path::ecn_capable;
}

void Endpoint::describe(ibv_qp_attr& attributes) const {
    attributes.sq_draining = draining() ? 1 : 0;
    if (requester_) attributes.sq_psn = value_of(requester_->next_psn());
    if (sender_) attributes.sq_psn = value_of(sender_->next_psn());
    if (responder_) attributes.rq_psn = value_of(responder_->expected_psn());
    if (uc_receiver_) attributes.rq_psn = value_of(uc_receiver_->expected_psn());
}

bool Endpoint::draining() const {
    return context_.qp.state() == IBV_QPS_SQD &&
           ((requester_ && !requester_->drained()) || (sender_ && !sender_->drained()));
}

void Endpoint::settle() {
    if (context_.attributes.en_sqd_async_notify != 0 && context_.qp.state() == IBV_QPS_SQD && !draining()) {
        context_.attributes.en_sqd_async_notify = 0;
        context_.qp.raise(IBV_EVENT_SQ_DRAINED);
    }
}

void Endpoint::on_packet(const Received& received, Instant now) {
    if (context_.qp.state() < IBV_QPS_RTR || failed()) return context_.counters.count(Counter::no_such_qp);
    const Service used = received.packet.service;
    if (used != service() && used != Service::congestion) return context_.counters.count(Counter::bad_header);
    if (service() != Service::ud) return on_connected_packet(received, now);
    if (used == Service::ud) receive_datagram(context_, received);
}

void Endpoint::on_connected_packet(const Received& received, Instant now) {
    const Packet& packet = received.packet;
    if (!received.path.source.same_host(context_.path.destination) ||
        !received.path.destination.same_host(context_.path.source)) {
        return context_.counters.count(Counter::bad_source);
    }
    if (packet.service == Service::congestion) {
        context_.counters.count(Counter::cnp_received);
        if (requester_) requester_->on_notification(now);
        return;
    }
    if (packets_heard_++ == 0 && context_.qp.state() == IBV_QPS_RTR) {
        context_.qp.raise(IBV_EVENT_COMM_EST);
    }
    if (received.path.met_congestion()) on_congestion_mark(packet, now);

    if (uc_receiver_) {
        uc_receiver_->on_request(packet);
    } else if (responder_ && !packet.layout().is_response()) {
        responder_->on_request(packet);
    } else if (requester_) {
        requester_->on_response(packet, now);
        settle();
    } else {
        context_.counters.count(Counter::bad_response);
    }
}

void Endpoint::on_congestion_mark(const Packet& packet, Instant now) {
    // Read responses come as fast as we ask for them.
    if (requester_ && packet.layout().kind == Kind::read_response) requester_->on_congestion();
    if (now < next_notification_) return;
    next_notification_ = now + time_between_notifications;
    notification_due_ = true;
}

bool Endpoint::has_request_output() const {
    return !failed() && ((requester_ && requester_->has_output()) || (sender_ && sender_->has_output()));
}

bool Endpoint::has_output() const {
    return notification_due_ || (responder_ && responder_->has_output()) || has_request_output();
}

bool Endpoint::has_acknowledgements() const {
    return notification_due_ || (responder_ && responder_->owes_only_an_ack());
}

void Endpoint::fill_acknowledgements(PacketBatch& batch) {
    if (batch.has_room() && std::exchange(notification_due_, false)) {
        context_.counters.count(Counter::cnp_sent);
        Packet packet = context_.packet(Opcode::notification, Psn{});
        packet.service = Service::congestion;
        write_datagram(batch, context_.path, packet);
    }
    if (responder_ && responder_->owes_only_an_ack()) responder_->fill(batch);
}

bool Endpoint::has_responses() const {
    return responder_ && responder_->has_output() && !responder_->owes_only_an_ack();
}

void Endpoint::fill_responses(PacketBatch& batch) {
    if (!responder_) return;
    if (failed()) responder_->forget_answers();
    responder_->fill(batch);
}

void Endpoint::fill(PacketBatch& batch, Instant now) {
    fill_acknowledgements(batch);
    // Taking turns keeps a long Read response and a long request from starving each other.
    requests_first_ = !requests_first_;
    if (!requests_first_) fill_responses(batch);
    if (requester_ && !failed()) requester_->fill(batch, now);
    if (requests_first_) fill_responses(batch);
    if (sender_ && !failed()) sender_->fill(batch);
    settle();
}

void Endpoint::write_probe(PacketBatch& batch) const {
    if (!requester_ || failed()) return;
    Packet packet = context_.packet(Opcode::write_only, requester_->last_acknowledged_psn());
    packet.ack_request = true;
    write_datagram(batch, context_.path, packet);
}

Instant Endpoint::deadline() const { return requester_ && !failed() ? requester_->deadline() : never; }

void Endpoint::on_timer(Instant now, const LocalCauses& causes) {
    if (requester_ && !failed()) requester_->on_timer(now, causes);
}

}  // namespace weft::roce
