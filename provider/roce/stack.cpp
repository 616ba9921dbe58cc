#include "provider/roce/stack.hpp"

#include <endian.h>

#include "core/base/random.hpp"
#include "provider/roce/connector.hpp"
#include "provider/roce/qp.hpp"

namespace weft::provider::rocev2 {
namespace {

using roce::Counter;
namespace cm = roce::cm;
using namespace std::chrono_literals;

// No event says that an interface's queue or a DPDK ring has room again.
constexpr Duration shortest_link_wait = 100us;
constexpr Duration longest_link_wait = 4ms;
constexpr Duration exit_drain_timeout = 10s;

// An overflow leaves a full buffer to read, so less input than this needs no check for one.
constexpr std::size_t input_per_congestion_check = std::size_t{32} * 1024;
constexpr std::size_t overhead_per_packet = 512;
constexpr Duration congestion_check_interval = 4ms;
constexpr Duration pause_per_notification = 25us;  // This bounds the time spent on CNPs.

class Diversion : NonMovable {
public:
    Diversion(PacketBatch& batch, PacketSink* sink) : batch_(batch) { batch_.divert_to(sink); }
    ~Diversion() { batch_.divert_to(nullptr); }

private:
    PacketBatch& batch_;
};

}  // namespace

Result<> Stack::open() {
    auto port = worker_.transport().and_then(
        [&](transport::Transport* transport) { return transport->bind_roce(settings_.roce, *this); });
    if (!port) return failure(port.error());
    batch_ = std::make_unique<PacketBatch>((*port)->source_port(), (*port)->udp_port());
    batch_->allow_gso((*port)->supports_gso());
    const auto seed = static_cast<std::uint32_t>(sys::random());
    manager_ = std::make_unique<cm::Manager>(
        cm::Manager::Config{be64toh(adapters_.all().front().guid), (*port)->slot(), seed,
                            settings_.roce.setup_timeout, settings_.roce.redial},
        *this);
    port_ = std::move(*port);
    log::info("roce: member {} of UDP port {}", port_->slot(), port_->udp_port());
    return {};
}

Result<Path> Stack::path_of(const Adapter& adapter, const ibv_ah_attr& vector) {
    adapters_.catch_up();
    auto path = path_of_vector(adapter, vector);
    if (!path) return path;
    WEFT_TRY(check_reach(path->destination));
    if (path->flow_port != 0 && !port_->open_flow(path->flow_port)) {
        log::info("flow label {:#x} cannot have UDP port {}, so it shares this process's",
                  vector.grh.flow_label, path->flow_port);
        path->flow_port = 0;
    }
    return path;
}

// Another host would send its answers to the well-known port, and so to whoever holds that.
Result<> Stack::check_reach(const Address& remote) const {
    if (port_->udp_port() == settings_.roce.udp_port || remote.is_multicast() ||
        adapters_.network().has(remote))
        return {};
    return refuse(std::errc::network_unreachable,
                  "RoCE cannot reach {} while another holds UDP port {}: set roce.udp_port to a free port at "
                  "every peer",
                  remote.host(), settings_.roce.udp_port);
}

void Stack::add(RoceQp& qp) {
    for (Ring<RoceQp*>* ring : {&awake_, &parked_, &acknowledging_}) {
        if (ring->capacity() <= qps_.size()) ring->resize(2 * qps_.size() + 16);
    }
    qps_[qp.number()] = &qp;
}

void Stack::remove(RoceQp& qp) {
    qps_.erase(qp.number());
    for (Ring<RoceQp*>* ring : {&awake_, &parked_, &acknowledging_})
        ring->erase_if([&](const RoceQp* other) { return other == &qp; });
}

void Stack::set_receiving(RoceQp& qp, bool receiving) {
    port_->set_receiving(qp.number(), receiving);
    if (!receiving) {
        distant_.erase(&qp);
    } else if (!port_->can_see_peer(qp.endpoint().path())) {
        if (distant_.empty()) reported_overflow_ = port_->own_intake().overflowed_at;
        distant_.insert(&qp);
    }
}

RoceQp* Stack::find(std::uint32_t qp_number) const {
    const auto entry = qps_.find(qp_number);
    return entry == qps_.end() ? nullptr : entry->second;
}

std::optional<std::uint16_t> Stack::source_port_of(std::uint8_t slot, Duration age) {
    CachedPort& last = slots_.at(slot);
    if (const Instant now = Clock::now(); now - last.at >= age) last = {now, port_->source_port_of(slot)};
    return last.source_port;
}

void Stack::probe(const RoceQp& qp) {
    if (qp.is_silenced()) return;
    if (!batch_->has_room()) send_batch();
    qp.endpoint().write_probe(*batch_);
    flush_timer_.start_soon();
}

void Stack::wake(RoceQp& qp) {
    if (!std::exchange(qp.is_awake, true)) awake_.push(&qp);
}

void Stack::acknowledge_first(RoceQp& qp) {
    if (!std::exchange(qp.is_acknowledging, true)) acknowledging_.push(&qp);
}

void Stack::flush() {
    if (abandoned_) return;
    if (!has_room()) count_lost(port_->resume());
    send_batch();
    send_acknowledgements();
    if (is_paused_) return;
    // One batch is a slice, after which it is time to receive again.
    if (!awake_.empty() && has_room()) {
        blocked_since_ = never;
        fill_batch();
        ++batch_number_;
        send_batch();
    }
    schedule_flush();
}

void Stack::fill_batch() {
    const Instant now = burst_start_ != never ? burst_start_ : Clock::now();
    while (!awake_.empty() && batch_->has_room()) {
        RoceQp& qp = *awake_.front();
        const auto route = qp.may_send() ? qp.route() : transport::RocePort::Route{};
        awake_.pop();
        if (route.room != transport::RocePort::Room::any) {
            parked_.push(&qp);
            continue;
        }
        qp.is_awake = false;
        const Diversion diversion{*batch_, route.sink};
        if (qp.fill(*batch_, now, route.path)) wake(qp);
    }
}

void Stack::unpark() {
    while (!parked_.empty()) awake_.push(parked_.pop());
}

void Stack::on_room() {
    unpark();
    flush();
}

void Stack::schedule_flush() {
    const bool is_blocked = !has_room();
    !is_blocked && !awake_.empty() ? flush_timer_.start_soon() : flush_timer_.stop();
    const bool has_more = is_blocked || !awake_.empty();
    port_->set_answering(has_more);
    const bool may_be_congested = has_more || unchecked_input_ >= input_per_congestion_check;
    if (may_be_congested && !distant_.empty() && !congestion_timer_.running())
        congestion_timer_.start_at(next_congestion_check_);
}

// A program may end the moment that it has seen a message, so the ACK leaves before the lock is released.
void Stack::send_acknowledgements() {
    while (!acknowledging_.empty() && port_->room() != transport::RocePort::Room::none) {
        while (!acknowledging_.empty() && batch_->has_room()) {
            RoceQp& qp = *acknowledging_.front();
            const Diversion diversion{*batch_, qp.route().sink};
            if (!qp.fill_acknowledgements(*batch_)) acknowledging_.pop()->is_acknowledging = false;
        }
        batch_->set_urgent(true);
        send_batch();
    }
}

void Stack::send_batch() {
    if (!batch_->empty()) count_lost(port_->send(*batch_));
    batch_->clear();
    batch_->allow_gso(port_->supports_gso());
    if (has_room()) return;
    if (exit_deadline_ != never) port_->drain(exit_deadline_);
    if (link_timer_.running()) return;
    const Instant now = Clock::now();
    blocked_since_ = std::min(blocked_since_, now);
    link_timer_.start_at(now + std::clamp((now - blocked_since_) / 4, shortest_link_wait, longest_link_wait));
}

void Stack::count_lost(std::size_t gso_batches) {
    for (; gso_batches != 0; --gso_batches) counters_.count(Counter::send_failed);
}

// Nothing tells whose packets an overflow took, so every peer hears of it.
void Stack::check_congestion() {
    if (abandoned_) return;
    unchecked_input_ = 0;
    const Instant overflow = port_->own_intake().overflowed_at;
    const bool overflowed = std::exchange(reported_overflow_, overflow) != overflow;
    int notified = 0;
    for (RoceQp* qp : distant_) notified += qp->report_congestion(overflowed) ? 1 : 0;
    next_congestion_check_ = Clock::now() + congestion_check_interval + notified * pause_per_notification;
    flush();
}

void Stack::on_packet(const Arrival& arrival, ByteView bytes) {
    unchecked_input_ += bytes.size() + overhead_per_packet;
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
    flush();
    burst_start_ = never;
}

void Stack::on_process_ended() {
    slots_ = {};
    peer_ports_.on_process_ended();
}

void Stack::on_management(const roce::Received& received, const Arrival& arrival, ByteView bytes) {
    if (adapters_.is_held_down(received.path.source)) return;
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
    if (!settings_.strict && services_.may_listen_again(message.service_id, burst_start_)) return {};
    return {.refusal = cm::Reason::invalid_service_id};
}

void Stack::transmit(const Path& path, const cm::Mad& mad) {
    if (abandoned_ || adapters_.is_held_down(path.source)) return;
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

void Stack::set_paused(bool paused) {
    is_paused_ = paused;
    if (!paused) flush();
}

void Stack::drain() {
    exit_deadline_ = Clock::now() + exit_drain_timeout;
    flush();
    unpark();
    // A message that the program has seen is acknowledged only after the responses before it.
    for (std::size_t i = 0; i < awake_.size(); ++i) {
        if (awake_[i]->is_silenced()) continue;
        do {
            awake_[i]->fill_responses(*batch_);
            send_batch();
        } while (awake_[i]->endpoint().has_responses() && Clock::now() < exit_deadline_);
    }
    if (const std::size_t lost = port_->drain(std::exchange(exit_deadline_, never)); lost != 0) {
        log::error(
            "{} bytes of RoCE packets may be lost: the process is leaving, and has waited {} s for the link",
            lost, exit_drain_timeout / 1s);
    }
}

void Stack::finish() {
    // A link that `drain` has given up on is not waited for again.
    exit_deadline_ = Clock::now() + (has_room() ? exit_drain_timeout : Duration{});
    manager_->release_all(Clock::now());
    send_batch();
    port_->drain(std::exchange(exit_deadline_, never));
    std::string counts;
    for (std::size_t i = 0; i < roce::counter_names.size(); ++i) {
        const std::uint64_t count = counters_[static_cast<Counter>(i)];
        if (count != 0) counts += fmt::format(" {}={}", roce::counter_names.at(i), count);
    }
    log::info("roce: counted{}", counts.empty() ? " no drops and no retries" : counts);
}

}  // namespace weft::provider::rocev2
