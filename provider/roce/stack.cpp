#include "provider/roce/stack.hpp"

#include "core/random.hpp"
#include "provider/roce/connector.hpp"
#include "provider/roce/qp.hpp"

namespace weft::provider::rocev2 {
namespace {

using roce::Counter;
namespace cm = roce::cm;

constexpr int batches_per_flush = 4;  // Then it is time to receive again.

}  // namespace

Result<> Stack::open(std::uint64_t guid) {
    auto port = shard_.transport().and_then(
        [&](transport::Transport* transport) { return transport->bind_roce(settings_.roce, *this); });
    if (!port) return failure(port.error());
    batch_ = std::make_unique<PacketBatch>((*port)->source_port(),
                                           static_cast<std::uint16_t>(settings_.roce.udp_port));
    batch_->allow_trains((*port)->takes_trains());
    const auto seed = static_cast<std::uint32_t>(sys::random());
    manager_ = std::make_unique<cm::Manager>(
        cm::Manager::Config{guid, (*port)->member(), seed, settings_.roce.setup_timeout}, *this);
    port_ = std::move(*port);
    log::info("roce: member {} of UDP port {}", port_->member(), settings_.roce.udp_port);
    return {};
}

void Stack::add(RoceQp& qp) {
    if (awake_.capacity() <= qps_.size()) awake_.resize(2 * qps_.size() + 16);
    qps_[qp.number()] = &qp;
}

void Stack::remove(RoceQp& qp) {
    qps_.erase(qp.number());
    awake_.erase_if([&](const RoceQp* other) { return other == &qp; });
}

RoceQp* Stack::find(std::uint32_t qp_number) const {
    const auto entry = qps_.find(qp_number);
    return entry == qps_.end() ? nullptr : entry->second;
}

std::optional<std::uint16_t> Stack::source_port_of(std::uint8_t member, Duration age) {
    Sighting& last = members_.at(member);
    if (const Instant now = Clock::now(); now - last.at >= age) last = {now, port_->source_port_of(member)};
    return last.source_port;
}

void Stack::probe(const RoceQp& qp) {
    if (!batch_->has_room()) send_batch();
    qp.endpoint().write_probe(*batch_);
    flush_timer_.start_soon();
}

void Stack::wake(RoceQp& qp) {
    if (!std::exchange(qp.is_awake, true)) awake_.push(&qp);
}

void Stack::flush() {
    if (abandoned_) return;
    const Instant now = awake_.empty() ? Instant{} : Clock::now();
    for (int batches = 0; batches < batches_per_flush && !(awake_.empty() && batch_->empty()); ++batches) {
        while (!awake_.empty() && batch_->has_room()) {
            RoceQp& qp = *awake_.pop();
            qp.is_awake = false;
            if (qp.fill(*batch_, now)) wake(qp);
        }
        send_batch();
    }
    awake_.empty() ? flush_timer_.stop() : flush_timer_.start_soon();
}

void Stack::send_batch() {
    if (batch_->empty()) return;
    for (std::size_t lost = port_->send(*batch_); lost != 0; --lost) counters_.count(Counter::send_failed);
    batch_->clear();
    batch_->allow_trains(port_->takes_trains());
}

void Stack::on_packet(const Arrival& arrival, ByteView bytes) {
    if (burst_start_ == never) burst_start_ = Clock::now();
    const auto received = roce::read_datagram(arrival, bytes, &ip_ids_, burst_start_);
    if (!received) return counters_.count(received.error());

    const std::uint32_t number = received->packet.destination_qp;
    if (arrival.path.destination.is_multicast()) {
        const std::span<RoceQp* const> members = groups_.members(arrival.path.destination);
        if (number != roce::multicast_qp_number || members.empty())
            return counters_.count(Counter::no_such_qp);
        for (RoceQp* qp : members) qp->on_packet(*received, burst_start_);
    } else if (number == roce::cm_qp_number) {
        on_management(*received, arrival, bytes);
    } else if (const auto entry = qps_.find(number); entry != qps_.end()) {
        entry->second->on_packet(*received, burst_start_);
    } else {
        counters_.count(Counter::no_such_qp);
    }
}

void Stack::on_burst_end() {
    burst_start_ = never;
    // A thread that keeps polling is back in a moment, perhaps with an answer for the ACKs to leave with.
    bool may_wait = shard_.is_kept_by_poller() && batch_->empty();
    for (std::size_t i = 0; may_wait && i < awake_.size(); ++i) may_wait = !awake_[i]->has_urgent_output();
    may_wait ? flush_timer_.start_soon() : flush();
}

void Stack::on_management(const roce::Received& received, const Arrival& arrival, ByteView bytes) {
    const roce::Packet& packet = received.packet;
    if (packet.service != roce::Service::ud) return counters_.count(Counter::bad_header);
    if (packet.qkey != cm::management_qkey) return counters_.count(Counter::bad_qkey);
    const auto message = cm::Message::parse(packet.payload);
    if (!message) return counters_.count(Counter::bad_cm_message);
    const bool is_request = message->type == cm::Type::request || message->type == cm::Type::lookup_request;
    if (is_request && services_.pass_on(message->service_id, arrival, bytes)) return;
    // An acknowledgement that is due must leave before the answer to a disconnect does.
    flush();
    manager_->on_message(received.path, *message, burst_start_);
    settle_manager();
}

cm::Owner::Admission Stack::on_request(cm::Id id, const cm::Message& message, const Path& path) {
    RoceConnector* listener = services_.listener_for(message.service_id, path.source);
    if (listener != nullptr) return listener->on_request(id, message, path);
    if (services_.may_listen_again(message.service_id, burst_start_)) return {};
    return {.refusal = cm::Reason::invalid_service_id};
}

void Stack::transmit(const Path& path, const cm::Mad& mad) {
    if (abandoned_) return;
    if (!batch_->has_room()) send_batch();
    const roce::Packet packet{.service = roce::Service::ud,
                              .destination_qp = roce::cm_qp_number,
                              .psn = std::exchange(management_psn_, management_psn_ + 1),
                              .qkey = cm::management_qkey,
                              .source_qp = roce::cm_qp_number};
    roce::write_datagram(*batch_, path, packet, {mad});
}

void Stack::on_manager_timer() {
    if (abandoned_) return;
    manager_->on_timer(Clock::now());
    settle_manager();
}

void Stack::settle_manager() {
    send_batch();
    if (manager_->deadline() == never) return manager_timer_.stop();
    manager_timer_.start_at(manager_->deadline());
}

void Stack::finish() {
    flush();
    manager_->release_all(Clock::now());
    send_batch();
    std::string counts;
    for (std::size_t i = 0; i < roce::counter_names.size(); ++i) {
        const std::uint64_t count = counters_[static_cast<Counter>(i)];
        if (count != 0) counts += fmt::format(" {}={}", roce::counter_names.at(i), count);
    }
    log::info("roce: counted{}", counts.empty() ? " no drops and no retries" : counts);
}

}  // namespace weft::provider::rocev2
