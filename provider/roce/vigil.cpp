#include "provider/roce/vigil.hpp"

#include "provider/roce/qp.hpp"

namespace weft::provider::rocev2 {
namespace {

constexpr Duration longest_period = std::chrono::seconds{1};
constexpr int least_looks = 10;
// Looks fall on a grid, so that many connections cost no more wake-ups than this in a period.
constexpr int steps_per_period = 8;

}  // namespace

Vigil::Vigil(Stack& stack, roce::cm::Id exchange, std::uint32_t qp_number)
    : stack_(stack),
      exchange_(exchange),
      qp_number_(qp_number),
      period_(std::min(Duration{stack.settings().roce.keepalive} / least_looks, longest_period)),
      timer_(stack.shard(), [this] { look(); }) {
    if (period_ != Duration{}) look_later();
}

void Vigil::look_later() {
    const Instant due = Clock::now() + period_;
    timer_.start_at(due - due.time_since_epoch() % (period_ / steps_per_period));
}

void Vigil::look() {
    if (stack_.abandoned()) return;
    const roce::cm::Peer peer = stack_.manager().peer_of(exchange_);
    const Address& address = peer.path.destination;
    const bool is_here = address.is_loopback() || address.same_host(peer.path.source);
    const auto member = static_cast<std::uint8_t>(peer.id >> 24);
    const auto port = is_here ? stack_.source_port_of(member, period_ / steps_per_period) : std::nullopt;
    if (port ? *port == address.port : !is_silent_for_too_long(peer)) return look_later();

    if (port) {
        log::info("QP {}: the process at {} ended without disconnecting", qp_number_, address.host());
    } else {
        log::warn("QP {}: the connection with {} broke: it was silent for roce.keepalive", qp_number_,
                  address.host());
    }
    const roce::cm::Id exchange = exchange_;
    stack_.manage([&](roce::cm::Manager& manager, Instant now) { return manager.lose_peer(exchange, now); });
}

// Looks are counted, not timed, so that a pause of our own is not held against the peer.
bool Vigil::is_silent_for_too_long(const roce::cm::Peer& peer) {
    // Some programs use rdma_cm only to find each other, and give it a QP that they never connect.
    RoceQp* qp = stack_.find(qp_number_);
    const bool can_tell = qp != nullptr && qp->endpoint().can_probe(peer.qp_number);
    if (!can_tell ||
        std::exchange(packets_heard_, qp->endpoint().packets_heard()) != qp->endpoint().packets_heard()) {
        silent_looks_ = 0;
        return false;
    }
    const Duration silence = period_ * ++silent_looks_;
    const Duration limit = stack_.settings().roce.keepalive;
    if (silence >= limit / 3) stack_.probe(*qp);
    return silence >= limit;
}

}  // namespace weft::provider::rocev2
