// The congestion window, which limits how many packets a requester may have in flight.
//
// RoCE was made for networks that lose nothing, and has no such window. But a socket's buffer does overflow,
// and each loss costs all that was sent after it. So the window grows and shrinks like TCP's (RFC 5681).
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace weft::roce {

class Window {
public:
    static constexpr std::uint32_t smallest = 4;
    static constexpr std::uint32_t initial = 32;
    static constexpr std::uint32_t usual_limit = 256;

    // A simulated link holds packets of its own, which fill no socket.
    static std::uint32_t largest(std::chrono::microseconds link_delay) {
        constexpr std::int64_t most = 1 << 15;
        return static_cast<std::uint32_t>(std::min(std::int64_t{usual_limit} + link_delay.count(), most));
    }

    [[nodiscard]] std::uint32_t size() const { return size_; }

    void on_acknowledged(std::uint32_t packets, std::uint32_t limit) {
        if (size_ < threshold_) {
            size_ = std::min({size_ + packets, threshold_, limit});
        } else if (credit_ += packets; credit_ >= size_) {
            credit_ = 0;
            size_ = std::min(size_ + limit / usual_limit, limit);
        }
    }

    // Packets are numbered from 0. Congestion among those in flight at the last cut causes no second cut.
    void on_congestion(std::uint64_t oldest_in_flight, std::uint64_t sent) {
        if (oldest_in_flight < sent_at_last_cut_) return;
        sent_at_last_cut_ = sent;
        size_ = threshold_ = std::max(size_ / 2, smallest);
        credit_ = 0;
    }

private:
    std::uint32_t size_ = initial;
    std::uint32_t threshold_ = UINT32_MAX;
    std::uint32_t credit_ = 0;
    std::uint64_t sent_at_last_cut_ = 0;
};

}  // namespace weft::roce
