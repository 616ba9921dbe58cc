// The background thread spins at first, and then takes naps that grow with the silence.
#include "transport/dpdk/idle_backoff.hpp"

#include <linux/futex.h>
#include <rte_pause.h>
#include <sys/prctl.h>

#include <algorithm>

#include "core/base/system.hpp"

namespace weft::transport::dpdk {
namespace {

using namespace std::chrono_literals;

// A packet that ends a silence waits for at most this fraction of its length.
constexpr int naps_per_silence = 8;
constexpr Duration shortest_nap = 10us;
constexpr Duration long_nap = 50us;
constexpr Duration longest_nap = 4ms;
constexpr unsigned long timer_slack_ns = 1000;

}  // namespace

bool IdleBackoff::nap(Instant now, Instant limit) {
    const Duration silence = now - traffic_at_.load(std::memory_order_relaxed);
    if (silence < spin_) {
        rte_pause();
        return state_.load(std::memory_order_relaxed) == woken && state_.exchange(awake) == woken;
    }
    const Duration length = std::clamp(silence / naps_per_silence, shortest_nap, longest_nap);
    long_nap_.store(length >= long_nap, std::memory_order_relaxed);
    const bool was_woken = sleep_until(std::min(limit, now + length));
    long_nap_.store(false, std::memory_order_relaxed);
    return was_woken;
}

bool IdleBackoff::sleep_until(Instant limit) {
    if (!std::exchange(has_fine_timers_, true)) (void)sys::call(SYS_prctl, PR_SET_TIMERSLACK, timer_slack_ns);
    if (std::uint32_t expected = awake; state_.compare_exchange_strong(expected, asleep)) {
        const timespec until = sys::to_timespec(limit.time_since_epoch());
        (void)sys::call(SYS_futex, &state_, FUTEX_WAIT_BITSET_PRIVATE, asleep,
                        limit == never ? nullptr : &until, nullptr, FUTEX_BITSET_MATCH_ANY);
    }
    return state_.exchange(awake) == woken;
}

void IdleBackoff::wake() {
    if (state_.exchange(woken) == asleep) (void)sys::call(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, 1);
}

void IdleBackoff::note_traffic(Instant now) {
    traffic_at_.store(now, std::memory_order_relaxed);
    if (long_nap_.load(std::memory_order_relaxed) && long_nap_.exchange(false)) wake();
}

}  // namespace weft::transport::dpdk
