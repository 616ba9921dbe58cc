// When an RC requester sends again for want of an acknowledgement, and when it gives up.
#pragma once

#include <algorithm>
#include <optional>

#include "roce/attributes.hpp"

namespace weft::roce {

// The QP's `timeout` and `retry_cnt` decide when to give up. Programs choose them for networks that lose
// nothing, so that waiting for them after each loss would take long. Earlier tries, timed by the measured
// round trip, come on top and are not counted: to the responder they are mere duplicates.
class RetryTimer {
public:
    enum class Verdict : std::uint8_t { wait, send_again, give_up };

    explicit RetryTimer(const ibv_qp_attr& attributes) : attributes_(attributes) {}

    [[nodiscard]] bool running() const { return running_; }
    [[nodiscard]] Instant deadline() const { return running_ ? std::min(early_, timeout_) : never; }

    [[nodiscard]] bool expects_answer() const { return deadline() != never && silence_ < longest_hope; }

    void start(Instant now) {
        running_ = true;
        retries_ = 0;
        silence_ = {};
        started_ = now;
        interval_ = std::clamp(std::max(4 * round_trip_, 2 * latest_), shortest_interval, longest_interval);
        set_timeout(now);
        set_early(now);
    }
    void stop() { running_ = false; }

    void on_round_trip(Duration sample) {
        latest_ = sample;
        round_trip_ += (sample - round_trip_) / 8;
        doubtful_.reset();
    }
    // An answer that follows a try measures nothing, so a path that is slower than the interval would never
    // be measured. But if the same answer comes again, nothing was lost, and the wait was real.
    void on_answer(Instant now) {
        if (running_ && silence_ != Duration{}) doubtful_ = now - started_;
        stop();
    }
    void on_repeated_answer() {
        if (doubtful_) on_round_trip(*doubtful_);
    }

    Verdict check(Instant now) {
        if (now < deadline()) return Verdict::wait;
        if (now >= timeout_) {
            if (retries_++ >= attributes_.retry_cnt) return Verdict::give_up;
            set_timeout(now);
        }
        silence_ += interval_;
        interval_ = std::min(2 * interval_, longest_interval);
        set_early(now);
        return Verdict::send_again;
    }

private:
    // A peer that is a process answers only once it has been scheduled. That is also the reason for the
    // least timeout, and for waiting twice as long as the QP says.
    static constexpr Duration shortest_interval = std::chrono::milliseconds{8};
    static constexpr Duration longest_interval = std::chrono::seconds{4};
    static constexpr Duration longest_hope = std::chrono::milliseconds{500};
    static constexpr std::uint8_t least_timeout = 12;

    void set_timeout(Instant now) {
        const std::uint8_t code = attributes_.timeout;
        timeout_ = code == 0 ? never : now + 2 * time_of(std::max(code, least_timeout));
    }
    void set_early(Instant now) { early_ = attributes_.retry_cnt == 0 ? never : now + interval_; }

    const ibv_qp_attr& attributes_;
    bool running_ = false;
    std::uint8_t retries_ = 0;
    Duration round_trip_{};
    Duration latest_{};
    std::optional<Duration> doubtful_;
    Duration interval_{};
    Duration silence_{};
    Instant started_;
    Instant early_ = never;
    Instant timeout_ = never;
};

}  // namespace weft::roce
