// Decides when a thread that polls in vain gives up its core. This class reads no clock.
//
// A peer on the same core cannot answer until the poller yields. But a busy process that is given the core
// keeps it for a whole time slice. So what came of the last yield decides when the next is due.
#pragma once

#include <algorithm>

#include "provider/engine/tuning.hpp"

namespace weft::provider {

class YieldPolicy {
public:
    explicit YieldPolicy(unsigned usual_interval) : usual_(usual_interval), interval_(usual_interval) {}

    // Returns whether it is time to ask `permits`.
    bool on_poll(bool found_work) {
        if (found_work) paused_until_ = Instant{};
        if (found_work || ++empty_polls_ >= interval_) empty_polls_ = 0;
        return !found_work && empty_polls_ == 0;
    }

    [[nodiscard]] bool permits(Instant now) const { return now >= paused_until_; }

    void on_yield(Instant start, Instant end, bool found_work) {
        const Duration away = end - start;
        const bool peer_had_a_turn =
            found_work && away > tuning::shortest_turn && away < tuning::longest_turn;
        interval_ = peer_had_a_turn ? 1 : std::min(2 * interval_, usual_);
        if (!found_work && away >= tuning::longest_turn)
            paused_until_ = end + away * tuning::pause_per_wasted_yield;
    }

private:
    unsigned usual_;
    unsigned interval_;
    unsigned empty_polls_ = 0;
    Instant paused_until_;
};

}  // namespace weft::provider
