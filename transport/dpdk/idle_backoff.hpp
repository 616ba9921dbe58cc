// Paces the background thread. A DPDK port has no descriptor to wait on, so it is polled ever less often.
#pragma once

#include <atomic>
#include <cstdint>

#include "core/base/time.hpp"

namespace weft::transport::dpdk {

class IdleBackoff {
public:
    explicit IdleBackoff(Duration spin) : spin_(spin) {}

    // The background thread calls these two, which return whether `wake` was called. `nap` waits for as long
    // as the time since the last traffic warrants, but not beyond `limit`.
    bool nap(Instant now, Instant limit);
    bool sleep_until(Instant limit);

    // Any thread may call the next two.
    void wake();
    // More traffic is likely, so a long nap ends.
    void note_traffic(Instant now);

private:
    enum State : std::uint32_t { awake, asleep, woken };

    Duration spin_;
    std::atomic<std::uint32_t> state_{awake};
    std::atomic<Instant> traffic_at_{};
    std::atomic<bool> long_nap_{false};
    bool has_fine_timers_ = false;
};

}  // namespace weft::transport::dpdk
