// Decides which of a QP's posts share a system call. This class reads no clock.
//
// A burst is a run of posts with no pause and no wait for a completion. Programs repeat themselves, so a
// burst is expected to be as long as the last, and its posts are held until then. A timer sends them if that
// was wrong, so a held post never depends on another call.
#pragma once

#include <algorithm>
#include <utility>

#include "core/network/frame_batch.hpp"
#include "provider/engine/tuning.hpp"

namespace weft::provider {

class Burst {
public:
    enum class Action : std::uint8_t { send, hold, send_full_batch };

    // `waits` counts the polls that had nothing to send.
    Action on_post(std::uint64_t bytes, std::uint64_t waits, Instant now) {
        if (std::exchange(waits_, waits) != waits || now - last_activity_ > tuning::longest_burst_pause)
            expected_ = std::exchange(posts_, 0);
        last_activity_ = now;
        if (++posts_ >= expected_ && posts_ <= std::max(expected_, tuning::posts_sent_at_once))
            return Action::send;
        held_bytes_ += bytes;
        return held_bytes_ < FrameBatch::target_size ? Action::hold : Action::send_full_batch;
    }

    // A long burst may be held for about as long as it takes to post.
    [[nodiscard]] Duration longest_hold() const {
        const auto posts = static_cast<Duration::rep>(std::max(posts_, expected_));
        return std::min(tuning::hold + tuning::hold_per_post * posts, tuning::lease);
    }

    // The time that weft itself takes is no pause of the application's.
    void on_busy_until(Instant now) { last_activity_ = now; }
    void on_sent() { held_bytes_ = 0; }

private:
    std::uint64_t waits_ = 0;
    std::uint64_t posts_ = 0;
    std::uint64_t expected_ = 0;
    std::uint64_t held_bytes_ = 0;
    Instant last_activity_;
};

}  // namespace weft::provider
