// Slow start and congestion avoidance (RFC 5681 §3.1), counting bytes rather than ACKs.
#pragma once

#include <algorithm>
#include <cstddef>

namespace weft::tcpip {

class Congestion {
public:
    Congestion(std::size_t mss, std::size_t max_window)
        : mss_(mss), max_window_(max_window), window_(initial_window()), threshold_(max_window) {}

    [[nodiscard]] std::size_t window() const { return window_; }
    void set_mss(std::size_t mss) { mss_ = mss; }

    void on_acknowledged(std::size_t bytes) {
        if (window_ < threshold_) {
            window_ = std::min(window_ + std::min(bytes, mss_), threshold_);  // Equation 2
        } else if ((credit_ += bytes) >= window_) {
            credit_ -= window_;
            window_ = std::min(window_ + mss_, max_window_);
        }
    }

    void on_loss(std::size_t outstanding) {
        threshold_ = window_ = std::max(std::min(outstanding, window_) / 2, 2 * mss_);  // Equation 4
        credit_ = 0;
    }

    // The threshold falls once for each loss, however often the timer then expires.
    void on_timeout(std::size_t outstanding, bool repeated) {
        if (!repeated) on_loss(outstanding);
        window_ = mss_;
    }

    void on_idle() { window_ = std::min(window_, initial_window()); }  // §4.1

private:
    // RFC 6928 §2
    [[nodiscard]] std::size_t initial_window() const {
        return std::min(10 * mss_, std::max<std::size_t>(2 * mss_, 14'600));
    }

    std::size_t mss_;
    std::size_t max_window_;
    std::size_t window_;
    std::size_t threshold_;
    std::size_t credit_ = 0;
};

}  // namespace weft::tcpip
