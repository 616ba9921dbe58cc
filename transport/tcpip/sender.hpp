// The sending half of an open connection: what to send next, and how to recover from loss.
#pragma once

#include "transport/tcpip/congestion.hpp"
#include "transport/tcpip/link.hpp"
#include "transport/tcpip/round_trip.hpp"
#include "transport/tcpip/scoreboard.hpp"
#include "transport/tcpip/send_queue.hpp"

namespace weft::tcpip {

// One or more segments in a row. All but the last have `segment_size` bytes.
struct Transmission {
    Seq seq;
    std::size_t size = 0;
    std::size_t segment_size = 0;
    bool fin = false;  // A FIN travels alone.
    bool repeated = false;
};

class Sender {
public:
    struct Terms {
        Seq first;  // The sequence number of the first byte of data.
        std::size_t mss = 0;
        std::size_t buffer = 0;
        unsigned window_shift = 0;
        bool sack = false;
        bool segment_per_frame = false;
    };

    // `opening` is the segment that acknowledged our SYN.
    Sender(const Terms& terms, const RoundTrip& round_trip, const Segment& opening, Instant now);

    [[nodiscard]] const SendQueue& queue() const { return queue_; }
    void write(const FrameBatch& frames) { queue_.append(frames); }
    void close() { closing_ = true; }

    [[nodiscard]] Seq unacknowledged() const { return unacknowledged_; }  // SND.UNA
    [[nodiscard]] Seq next() const { return next_; }                      // SND.NXT
    [[nodiscard]] bool fin_acknowledged() const { return unacknowledged_ == queue_.end() + 1; }
    // RFC 5961 §5.2
    [[nodiscard]] bool is_plausible(Seq ack) const {
        return ack.between(unacknowledged_ - max_window_, next_);
    }
    [[nodiscard]] std::size_t mss() const { return terms_.mss; }
    // RFC 1191 §6.4: what is in flight was too large, which is no sign of congestion.
    void shrink_mss(std::size_t mss);

    [[nodiscard]] bool wants_to_send() const {
        return may_repeat() || sendable_size() != 0 || may_send_fin();
    }
    // Call this only if `wants_to_send`. It joins new segments of one size, up to `max_size` bytes in all.
    Transmission take(std::size_t max_size, Instant now);

    // `echoed` is when we sent the timestamp that the segment echoes.
    void receive_ack(const Segment& segment, Seq ack, std::optional<Instant> echoed, Instant now);

    enum class Expiry : std::uint8_t { none, timeout, window_probe };
    [[nodiscard]] Instant deadline() const;
    Expiry advance(Instant now);
    // Whether the peer has ignored our retransmissions for that long (RFC 9293 §3.8.3).
    [[nodiscard]] bool is_stalled(Duration limit, Instant now) const {
        return timeouts_ >= min_timeouts_to_give_up && now - progress_at_ >= limit;
    }

private:
    enum class Phase : std::uint8_t { open, fast_recovery, after_timeout };
    struct Probe {
        Seq end;
        Instant at;
    };
    static constexpr unsigned min_timeouts_to_give_up = 3;

    [[nodiscard]] std::size_t usable_window() const { return window_end_ > next_ ? window_end_ - next_ : 0; }
    [[nodiscard]] bool congestion_allows(std::size_t size) const;
    [[nodiscard]] bool may_repeat() const;
    [[nodiscard]] std::size_t sendable_size() const;
    [[nodiscard]] bool may_send_fin() const;
    [[nodiscard]] Instant probe_deadline() const;
    Transmission take_lost(Instant now);
    void record(std::size_t size, Instant now);

    bool update_window(const Segment& segment, Seq ack);
    void advance_to(Seq ack, std::size_t segments, std::optional<Instant> echoed, Instant now);
    void count_duplicate();
    void start_fast_recovery(std::size_t outstanding);

    Terms terms_;
    SendQueue queue_;
    Scoreboard scoreboard_;
    RoundTrip round_trip_;
    Congestion congestion_;

    Seq unacknowledged_;
    Seq next_;
    Seq window_end_;
    Seq window_seq_;  // SND.WL1
    std::size_t max_window_;
    bool closing_ = false;

    Phase phase_ = Phase::open;
    Seq recovery_end_;
    std::size_t duplicates_ = 0;  // Without SACK, each stands for a segment that has left the network.
    bool repeat_now_ = false;     // One retransmission may exceed the congestion window.
    bool fill_window_ = false;    // The next segment may be cut short to fit the peer's window.
    bool probing_ = false;
    std::optional<Probe> probe_;

    Instant timer_started_;
    Instant active_at_;    // The last transmission or news.
    Instant progress_at_;  // When we began to wait for the oldest byte.
    unsigned timeouts_ = 0;
};

}  // namespace weft::tcpip
