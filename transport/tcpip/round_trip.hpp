// The round-trip estimate, and the timeouts that follow from it (RFC 6298).
#pragma once

#include <algorithm>

#include "core/base/time.hpp"

namespace weft::tcpip {

class RoundTrip {
public:
    explicit RoundTrip(Duration max_timeout) : max_timeout_(max_timeout) {}

    void sample(Duration measured) {
        if (measured_) {  // §2.3
            variation_ = (3 * variation_ + std::chrono::abs(smoothed_ - measured)) / 4;
            smoothed_ = (7 * smoothed_ + measured) / 8;
        } else {  // §2.2
            variation_ = measured / 2;
            smoothed_ = measured;
        }
        measured_ = true;
        timeouts_ = probes_ = 0;  // §5: only a new measurement undoes the backing off.
    }

    [[nodiscard]] Duration smoothed() const { return smoothed_; }

    // §2.4 asks for a floor of a second. This one is Linux's.
    [[nodiscard]] Duration timeout() const {
        const Duration base = measured_ ? std::max(smoothed_ + 4 * variation_, min_timeout) : initial_timeout;
        return std::min(base * (1 << timeouts_), max_timeout_);
    }
    void back_off() { timeouts_ = std::min(timeouts_ + 1, max_doublings); }  // §5.5

    // RFC 8985 §7.2. Where that sends one probe, we double the wait and send more: a round trip here is
    // thousands of times shorter than the least timeout.
    [[nodiscard]] Duration probe_timeout(bool ack_may_be_delayed) const {
        if (!measured_) return initial_timeout;
        const Duration base = 2 * smoothed_ + probe_slack;
        return base * (1 << probes_) + (ack_may_be_delayed ? peer_ack_delay : Duration{});
    }
    void back_off_probe() { probes_ = std::min(probes_ + 1, max_doublings); }

private:
    static constexpr Duration initial_timeout = std::chrono::seconds{1};  // §2.1
    static constexpr Duration min_timeout = std::chrono::milliseconds{200};
    static constexpr Duration probe_slack = std::chrono::milliseconds{1};
    static constexpr Duration peer_ack_delay = std::chrono::milliseconds{50};  // Linux waits for 40.
    static constexpr int max_doublings = 14;

    Duration max_timeout_;
    Duration smoothed_{};
    Duration variation_{};
    bool measured_ = false;
    int timeouts_ = 0;
    int probes_ = 0;
};

}  // namespace weft::tcpip
