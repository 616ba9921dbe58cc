// A connection's unacknowledged and unsent bytes, and where to cut them so that segments start on frames.
#pragma once

#include "core/base/ring.hpp"
#include "core/network/frame_batch.hpp"
#include "core/network/sequence.hpp"
#include "transport/tcpip/byte_ring.hpp"

namespace weft::tcpip {

class SendQueue {
public:
    SendQueue(Seq start, std::size_t window)
        : bytes_(window + FrameBatch::max_size), start_(start), next_(start), end_(start) {}

    [[nodiscard]] bool has_room_for_batch() const {
        return bytes_.capacity() - (end_ - start_) >= FrameBatch::max_size &&
               frame_ends_.room() >= FrameBatch::max_frames;
    }
    [[nodiscard]] std::size_t unsent() const { return end_ - next_; }
    [[nodiscard]] std::size_t size() const { return end_ - start_; }
    [[nodiscard]] bool empty() const { return start_ == end_; }
    [[nodiscard]] Seq end() const { return end_; }
    [[nodiscard]] Payload read(Seq from, std::size_t size) const { return bytes_.read(from - start_, size); }

    void append(const FrameBatch& frames) {
        for (const std::uint32_t end : frames.frame_ends()) frame_ends_.push() = (end_ + end).value;
        for (const ByteView piece : frames.pieces()) {
            bytes_.write(end_ - start_, piece);
            end_ += piece.size();
        }
    }

    // RFC 5044 §5.1: a segment holds whole frames. A frame too large for one shares none of its own.
    [[nodiscard]] std::size_t next_segment_size(std::size_t mss, bool one_frame) const {
        if (frame_ends_.empty()) return std::min(unsent(), mss);
        std::size_t size = distance_to_frame_end(0);
        if (size >= mss || inside_frame_ || one_frame) return std::min(size, mss);
        for (std::size_t i = 1; i < frame_ends_.size() && distance_to_frame_end(i) <= mss; ++i) {
            size = distance_to_frame_end(i);
        }
        return size;
    }

    void mark_sent(std::size_t size) {
        next_ += size;
        inside_frame_ = true;
        for (; !frame_ends_.empty() && Seq{frame_ends_[0]} <= next_; frame_ends_.pop()) {
            inside_frame_ = Seq{frame_ends_[0]} != next_;
        }
    }

    // `ack` may lie one past the end, where the FIN is.
    void acknowledge(Seq ack) {
        const Seq start = std::min(ack, end_);
        bytes_.advance(start - start_);
        start_ = start;
        if (empty()) bytes_.start_over();
    }

private:
    [[nodiscard]] std::size_t distance_to_frame_end(std::size_t index) const {
        return Seq{frame_ends_[index]} - next_;
    }

    ByteRing bytes_;
    Ring<std::uint32_t> frame_ends_{2 * FrameBatch::max_frames};  // Where the unsent frames end.
    Seq start_;
    Seq next_;
    Seq end_;
    bool inside_frame_ = false;
};

}  // namespace weft::tcpip
