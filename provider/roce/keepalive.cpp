#include "provider/roce/keepalive.hpp"

#include "core/network/vendor.hpp"
#include "provider/roce/qp.hpp"

namespace weft::provider::rocev2 {
namespace {

constexpr Duration longest_period = std::chrono::seconds{1};
constexpr int least_checks = 10;
// Checks are aligned to a grid, so that many connections cost no more wake-ups than this in a period.
constexpr int steps_per_period = 8;

// A firewall or a forger can report a port as closed too, so the peer is asked before it is given up.
constexpr int probes_after_report = 3;
constexpr Duration report_interval = std::chrono::milliseconds{150};

}  // namespace

Keepalive::Keepalive(Stack& stack, roce::cm::Id exchange, std::uint32_t qp_number)
    : stack_(stack),
      exchange_(exchange),
      qp_number_(qp_number),
      period_(std::min(Duration{stack.settings().roce.keepalive} / least_checks, longest_period)),
      timer_(stack.worker(), [this] { check_peer(); }),
      report_timer_(stack.worker(), [this] { check_report(); }) {
    if (period_ == Duration{}) return;
    schedule_check();
    const Path path = stack.manager().peer_of(exchange).path;
    if (stack.port().can_see_peer(path)) stack.peer_ports().neighbours.insert(this);
}

Keepalive::~Keepalive() {
    stack_.peer_ports().neighbours.erase(this);
    if (port_ != nullptr) stack_.peer_ports().remove(peer_, *this);
}

void Keepalive::schedule_check() {
    const Instant due = Clock::now() + period_;
    timer_.start_at(due - due.time_since_epoch() % (period_ / steps_per_period));
}

void Keepalive::check_peer() {
    if (stack_.abandoned()) return;
    const roce::cm::Peer peer = stack_.manager().peer_of(exchange_);
    peer_ = peer.path.destination;
    const bool is_here = peer_.is_loopback() || peer_.same_host(peer.path.source);
    const auto slot = static_cast<std::uint8_t>(peer.id >> 24);
    const auto port = is_here ? stack_.source_port_of(slot, period_ / steps_per_period) : std::nullopt;
    if (port) return *port == peer_.port ? schedule_check() : lose_peer(true);
    if (!report_timer_.running() && is_silent_for_too_long()) return lose_peer(false);
    probe_port(peer);
    schedule_check();
}

// Only weft keeps the port open that it sends from. A card's is a hash, and may be another program's.
void Keepalive::probe_port(const roce::cm::Peer& peer) {
    if (port_ == nullptr) port_ = &stack_.peer_ports().add(peer_, *this);
    const Instant now = Clock::now();
    if (!is_weft(peer.guid) || port_->is_misreported || now - port_->probed_at < period_ * 3 / 4) return;
    port_->probed_at = now;
    stack_.port().probe(peer.path);
}

void Keepalive::on_port_closed() {
    if (report_timer_.running()) return;
    probes_since_report_ = 0;
    report_timer_.start(report_interval);
}

void Keepalive::check_report() {
    const RoceQp* qp = qp_that_can_probe();
    if (qp == nullptr || stack_.abandoned()) return;
    // What arrives before the first probe may be the last packets of a process that has ended.
    if (has_heard(*qp) && probes_since_report_ != 0) {
        port_->is_misreported = true;
        return;
    }
    if (probes_since_report_++ == probes_after_report) return lose_peer(true);
    stack_.probe(*qp);
    report_timer_.start(report_interval);
}

void Keepalive::lose_peer(bool has_ended) {
    if (has_ended) {
        log::info("QP {}: the process at {} ended without disconnecting", qp_number_, peer_.host());
    } else {
        log::warn("QP {}: the connection with {} broke: it was silent for roce.keepalive", qp_number_,
                  peer_.host());
    }
    const roce::cm::Id exchange = exchange_;
    stack_.manage([&](roce::cm::Manager& manager, Instant now) { return manager.lose_peer(exchange, now); });
}

// Some programs use rdma_cm only to find each other, and give it a QP that they never connect.
RoceQp* Keepalive::qp_that_can_probe() const {
    RoceQp* qp = stack_.find(qp_number_);
    const std::uint32_t peer_qp = stack_.manager().peer_of(exchange_).qp_number;
    return qp != nullptr && qp->endpoint().can_probe(peer_qp) ? qp : nullptr;
}

bool Keepalive::has_heard(const RoceQp& qp) {
    if (std::exchange(packets_heard_, qp.endpoint().packets_heard()) == qp.endpoint().packets_heard())
        return false;
    silent_checks_ = 0;
    return true;
}

// Silent checks are counted, not timed, so that a pause of our own is not held against the peer.
bool Keepalive::is_silent_for_too_long() {
    const RoceQp* qp = qp_that_can_probe();
    if (qp == nullptr) silent_checks_ = 0;
    if (qp == nullptr || has_heard(*qp)) return false;
    const Duration silence = period_ * ++silent_checks_;
    const Duration limit = stack_.settings().roce.keepalive;
    if (silence >= limit / 3) stack_.probe(*qp);
    return silence >= limit;
}

}  // namespace weft::provider::rocev2
