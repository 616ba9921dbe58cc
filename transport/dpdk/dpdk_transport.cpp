// The DPDK transport's port allocation, its polling loop, and its shutdown at exit.
#include "transport/dpdk/dpdk_transport.hpp"

#include "transport/dpdk/datagram_port.hpp"
#include "transport/dpdk/roce_port.hpp"
#include "transport/dpdk/tcp_port.hpp"
#include "transport/tcpip/secrets.hpp"

namespace weft::transport::dpdk {
namespace {

using namespace std::chrono_literals;
using State = tcpip::Connection::State;

// RFC 6335 §6
constexpr std::uint32_t first_dynamic_port = 49'152;
constexpr std::uint32_t dynamic_ports = 16'384;

constexpr std::uint32_t tries_for_unused_port = 32;
// At exit, the peers get this long to close their side.
constexpr Duration peer_close_timeout = 250ms;
constexpr Duration linger_pause = 50us;

auto refuse_ipv6(const Address& address) {
    log::error("the DPDK transport has no IPv6, so it cannot use {}: give an IPv4 address, or use sockets",
               address.to_string());
    return failure(std::errc::address_family_not_supported);
}

}  // namespace

DpdkTransport::DpdkTransport(std::unique_ptr<Nic> nic, const tcpip::Config& config, Duration spin)
    : nic_(std::move(nic)), stack_(config, *nic_), backoff_(spin) {
    act([](tcpip::Stack& stack, Instant) { stack.arp().announce(); });
}

Result<tcpip::Endpoint> DpdkTransport::endpoint_of(const Address& remote) const {
    const Address plain = remote.unmapped();
    if (plain.family != Address::Family::ipv4) return refuse_ipv6(remote);
    // As with a kernel, the wildcard stands for this host.
    const Ip ip = plain.is_wildcard() ? stack_.config().address : ip_of(plain);
    if (stack_.has_route_to(ip)) return tcpip::Endpoint{ip, plain.port};
    log::error("the DPDK port has no route to {}: name a host within dpdk.address, or set dpdk.gateway",
               remote.to_string());
    return failure(std::errc::network_unreachable);
}

Result<Address> DpdkTransport::source_for(const Address& remote) {
    WEFT_TRY(endpoint_of(remote));
    return own_address();
}

template <typename IsTaken, typename IsInUse>
Result<Address> DpdkTransport::choose_port(const Address& local, IsTaken is_taken, IsInUse is_in_use) {
    if (stopped_) return failure(std::errc::network_down);
    const Address plain = local.unmapped();
    if (plain.family != Address::Family::ipv4) return refuse_ipv6(local);
    if (!plain.is_wildcard() && plain.with_port(0) != own_address()) {
        log::error("cannot bind {}: over DPDK, bind the address in dpdk.address, or 0.0.0.0",
                   local.to_string());
        return failure(std::errc::address_not_available);
    }
    if (local.port != 0)
        return is_taken(local.port) ? failure(std::errc::address_in_use) : Result<Address>{local};

    // A port that old connections still linger on is the second choice.
    const std::uint32_t start = tcpip::port_search_start(stack_.config(), ports_drawn_++) % dynamic_ports;
    for (std::uint32_t i = 0; i < tries_for_unused_port + dynamic_ports; ++i) {
        const auto port = static_cast<std::uint16_t>(first_dynamic_port + (start + i) % dynamic_ports);
        if (!is_taken(port) && (i >= tries_for_unused_port || !is_in_use(port))) return local.with_port(port);
    }
    return failure(std::errc::address_in_use);
}

Result<Handle<Port>> DpdkTransport::bind(const Address& local, const StreamOptions& /*options*/) {
    const auto bound = choose_port(
        local, [&](std::uint16_t port) { return tcp_ports_.contains(port); },
        [&](std::uint16_t port) { return stack_.tcp().uses_port(port); });
    if (!bound) return failure(bound.error());
    tcp_ports_.insert(bound->port);
    return make_tcp_port(*this, *bound);
}

Result<Handle<DatagramPort>> DpdkTransport::bind_datagram(const Address& local, DatagramEvents& events) {
    const auto is_bound = [&](std::uint16_t port) { return stack_.udp().is_bound(port); };
    const auto bound = choose_port(local, is_bound, is_bound);
    if (!bound) return failure(bound.error());
    return make_datagram_port(*this, *bound, events);
}

Result<std::uint8_t> DpdkTransport::reserve_roce_slot(const RoceSettings& /*settings*/) { return sole_slot; }

Result<Handle<RocePort>> DpdkTransport::bind_roce(const RoceSettings& settings, RoceEvents& events) {
    const auto is_bound = [&](std::uint16_t port) { return stack_.udp().is_bound(port); };
    const auto source = choose_port(own_address(), is_bound, is_bound);
    if (!source) return failure(source.error());
    return make_roce_port(*this, own_address().with_port(static_cast<std::uint16_t>(settings.udp_port)),
                          source->port, stack_.config().mtu, events);
}

bool DpdkTransport::poll() try {
    if (stopped_) return false;
    const Instant now = Clock::now();
    delivering_ = true;
    bool active = nic_->receive(stack_, now);
    if (!active && nic_->peer_has_left()) {
        stack_.tcp().reset_remote_connections();
        active = true;
    }
    const bool due = active || backlog_.load(std::memory_order_relaxed) || now >= stack_.deadline();
    if (due) active = stack_.advance(now) || active;
    if (active && on_burst_end_) on_burst_end_();
    delivering_ = false;
    if (due) flush();
    report_lost_bytes();
    if (!active) return false;
    backoff_.note_traffic(now);
    report_offloading_neighbour();
    return true;
} catch (const std::bad_alloc&) {
    delivering_ = false;  // The rest of the burst is lost, as it could be on the wire.
    flush();
    return true;
}

bool DpdkTransport::dispatch() {
    if (alarm_.load() <= Clock::now()) alarm_ = never;
    return poll();
}

void DpdkTransport::flush() {
    nic_->flush();
    deadline_.store(stack_.deadline(), std::memory_order_relaxed);
    backlog_.store(nic_->has_backlog() || stack_.has_backlog(), std::memory_order_relaxed);
}

void DpdkTransport::wait() {
    while (!polled_) {
        const Instant now = Clock::now();
        const Instant limit = std::min(alarm_.load(), deadline_.load(std::memory_order_relaxed));
        if (now >= limit || nic_->has_input()) return;
        if (backoff_.nap(now, limit) || backlog_.load(std::memory_order_relaxed)) return;
    }
    backoff_.sleep_until(alarm_);  // `poll` runs the timers too.
}

void DpdkTransport::wake_at(Instant deadline) {
    if (deadline >= alarm_.load()) return;
    alarm_ = deadline;
    backoff_.wake();
}

void DpdkTransport::set_owner(Owner owner) {
    const bool polled = owner == Owner::poller;
    if (polled_.exchange(polled) && !polled) backoff_.wake();
}

void DpdkTransport::count(NamedCounts& counts) const {
    const tcpip::Counters& seen = stack_.counters();
    counts.insert(counts.end(), {{"dpdk_retransmissions", seen.retransmissions},
                                 {"dpdk_timeouts", seen.timeouts},
                                 {"dpdk_bad_checksums", seen.bad_checksums},
                                 {"dpdk_unfinished_checksums", seen.unfinished_checksums},
                                 {"dpdk_oversized_frames", seen.oversized_frames}});
}

void DpdkTransport::report_offloading_neighbour() {
    const tcpip::Counters& seen = stack_.counters();
    if (seen.unfinished_checksums + seen.oversized_frames == 0 || std::exchange(reported_offloads_, true))
        return;
    if (seen.unfinished_checksums != 0) {
        log::warn(
            "{} drops packets whose checksums are unfinished: run `ethtool -K PEER tx off` on the other "
            "end of its interface",
            nic_->device().name);
    } else {
        log::warn(
            "{} drops frames larger than dpdk.mtu: run `ethtool -K NAME tso off gso off gro off` on both "
            "ends of its interface, and give them the same MTU",
            nic_->device().name);
    }
}

void DpdkTransport::report_lost_bytes() {
    const std::uint64_t total = stack_.counters().lost_bytes;
    if (total == lost_bytes_reported_) return;
    log::error("{} bytes are lost, because their peer was silent for dpdk.timeout",
               total - std::exchange(lost_bytes_reported_, total));
}

void DpdkTransport::linger_while(Duration limit, const std::function<bool()>& is_pending) {
    const Instant end = Clock::now() + limit;
    while (is_pending() && Clock::now() < end) {
        if (!poll()) sys::sleep_for(linger_pause);
    }
}

// Closing memif discards what the peer has not read, and nothing acknowledges RoCE's last ACK.
void DpdkTransport::let_memif_peer_read(Duration limit) {
    if (nic_->device().kind != Device::Kind::memif || (has_given_up_on_peer_ && stack_.arp().awaits_reply()))
        return;
    act([](tcpip::Stack& stack, Instant) { stack.arp().ask_all(); });
    linger_while(limit, [&] { return stack_.arp().awaits_reply() && nic_->link_is_up(); });
    has_given_up_on_peer_ = stack_.arp().awaits_reply();
}

void DpdkTransport::finish(Duration timeout) {
    if (stopped_) return;
    act([&](tcpip::Stack& stack, Instant now) {
        stack.udp().unbind_all();
        for (const std::uint16_t port : tcp_ports_) stack.tcp().stop_listening(port, now);
        for (const auto& connection : stack.tcp().connections()) connection->close(now);
    });
    timeout = std::min(timeout, stack_.config().timeout);
    const auto connections = stack_.tcp().connections();
    const auto owes_peer = [](const auto& one) { return one->owes_peer(); };
    linger_while(timeout, [&] { return std::ranges::any_of(connections, owes_peer); });
    act([](tcpip::Stack& stack, Instant now) {
        for (const auto& connection : stack.tcp().connections()) {
            if (connection->owes_peer()) connection->abort(now);
        }
    });
    const auto is_closing = [](const auto& one) {
        return one->owes_peer() || (one->state() != State::closed && one->state() != State::time_wait);
    };
    linger_while(peer_close_timeout, [&] { return std::ranges::any_of(connections, is_closing); });

    const tcpip::Counters& seen = stack_.counters();
    log::info("dpdk: closed after {} retransmissions, {} timeouts and {} bad checksums", seen.retransmissions,
              seen.timeouts, seen.bad_checksums);
    stopped_ = true;
    deadline_ = never;
    backlog_ = false;
    nic_->close();
}

void DpdkTransport::abandon() {
    stopped_ = true;
    nic_->abandon();
}

}  // namespace weft::transport::dpdk
