// Tells a stream of requests, which should share system calls, from an exchange, which should not wait.
#pragma once

#include "core/base/time.hpp"
#include "core/network/frame_batch.hpp"
#include "core/queues/send_queue.hpp"

namespace weft::provider {

class BurstDetector {
public:
    // After each post: whether the queue's newest requests should wait for more.
    bool should_hold(const SendQueue& queue) {
        if (queue.idle()) posts_ = 0;
        // An exchange of single messages never gets as far as reading the clock.
        if (++posts_ < 2) return false;
        const Instant now = Clock::now();
        if (now - std::exchange(last_post_, now) > longest_pause) posts_ = 2;
        held_bytes_ += queue[queue.posted() - 1].length;
        return posts_ > sent_at_once && ++held_ < most_held && held_bytes_ < FrameBatch::target_size;
    }

    // The time that sending takes is no pause of the application's.
    void note_sent() {
        held_ = held_bytes_ = 0;
        if (posts_ >= 2) last_post_ = Clock::now();
    }

    // The application may be answering this.
    void note_received() { posts_ = 0; }

private:
    static constexpr std::uint64_t sent_at_once = 4;
    static constexpr unsigned most_held = 128;
    static constexpr std::chrono::microseconds longest_pause{5};

    std::uint64_t posts_ = 0;
    std::uint64_t held_ = 0;
    std::uint64_t held_bytes_ = 0;
    Instant last_post_;
};

}  // namespace weft::provider
