// Flow control, fast recovery with and without SACK, and the sender's timers.
#include "transport/tcpip/sender.hpp"

#include <utility>

namespace weft::tcpip {
namespace {

constexpr std::size_t min_segments_in_flight = 1024;
constexpr std::size_t min_joined_size = 512;  // Cards refuse to cut very small segments.
constexpr Duration timestamp_tick = std::chrono::milliseconds{1};

std::size_t window_of(const Segment& segment, unsigned shift) {
    return std::size_t{segment.window} << (segment.syn ? 0 : shift);  // RFC 7323 §2.2
}

}  // namespace

Sender::Sender(const Terms& terms, const RoundTrip& round_trip, const Segment& opening, Instant now)
    : terms_(terms),
      queue_(terms.first, terms.buffer),
      scoreboard_(std::max(min_segments_in_flight, terms.buffer / 1024)),
      round_trip_(round_trip),
      congestion_(terms.mss, terms.buffer),
      unacknowledged_(terms.first),
      next_(terms.first),
      window_end_(terms.first + window_of(opening, terms.window_shift)),
      window_seq_(opening.seq),
      max_window_(window_end_ - next_),
      timer_started_(now),
      active_at_(now),
      progress_at_(now) {}

void Sender::shrink_mss(std::size_t mss) {
    terms_.mss = mss;
    congestion_.set_mss(mss);
    scoreboard_.mark_all_lost();
}

bool Sender::congestion_allows(std::size_t size) const {
    const std::size_t in_flight = scoreboard_.in_flight();
    const std::size_t pipe = in_flight - std::min(in_flight, duplicates_ * terms_.mss);
    return pipe == 0 || pipe + size <= congestion_.window();
}

bool Sender::may_repeat() const {
    return scoreboard_.has_lost() && (repeat_now_ || congestion_allows(terms_.mss));
}

std::size_t Sender::sendable_size() const {
    if (queue_.unsent() == 0 || scoreboard_.full() || scoreboard_.has_lost()) return 0;
    std::size_t size = queue_.next_segment_size(terms_.mss, terms_.segment_per_frame);
    if (const std::size_t usable = usable_window(); size > usable) {
        // RFC 9293 §3.8.6.2.1: cut a segment short only if waiting will bring no larger window.
        if (!scoreboard_.empty() || (!fill_window_ && usable < max_window_ / 2)) return 0;
        size = usable;
    }
    return congestion_allows(size) ? size : 0;
}

bool Sender::may_send_fin() const { return closing_ && next_ == queue_.end() && !scoreboard_.full(); }

Transmission Sender::take(std::size_t max_size, Instant now) {
    if (may_repeat()) return take_lost(now);
    if (scoreboard_.empty()) {
        if (now - active_at_ > round_trip_.timeout()) congestion_.on_idle();
        timer_started_ = progress_at_ = now;  // RFC 6298 §5.1
    }
    active_at_ = now;

    Transmission run{.seq = next_, .segment_size = sendable_size()};
    fill_window_ = false;
    if (run.segment_size == 0) {
        run.fin = true;
        record(1, now);
        return run;
    }
    for (std::size_t size = run.segment_size;;) {
        record(size, now);
        queue_.mark_sent(size);
        run.size += size;
        if (size < run.segment_size || size < min_joined_size || run.size + size > max_size) return run;
        size = sendable_size();
        if (size == 0 || size > run.segment_size) return run;
    }
}

Transmission Sender::take_lost(Instant now) {
    const SeqRange range = scoreboard_.take_lost(now);
    if (probing_ && !probe_) probe_ = {range.end, now};
    repeat_now_ = probing_ = false;
    active_at_ = now;
    if (range.start == queue_.end()) return {.seq = range.start, .fin = true, .repeated = true};
    return {
        .seq = range.start, .size = range.end - range.start, .segment_size = terms_.mss, .repeated = true};
}

void Sender::record(std::size_t size, Instant now) {
    scoreboard_.add({next_, next_ + size}, now);
    next_ += size;
}

void Sender::receive_ack(const Segment& segment, Seq ack, std::optional<Instant> echoed, Instant now) {
    if (ack < unacknowledged_) return;
    const bool window_moved = update_window(segment, ack);
    if (scoreboard_.empty()) return;
    // RFC 9293 §3.8.6.1: a peer that answers with a closed window is alive.
    if (segment.window == 0) progress_at_ = now;

    const auto sacked = terms_.sack ? segment.sack.all() : std::span<const SeqRange>{};
    const Scoreboard::News news = scoreboard_.acknowledge(ack, sacked, now);
    if (news.segments != 0) active_at_ = now;
    if (news.round_trip) {
        round_trip_.sample(*news.round_trip);
    } else if (echoed && ack != unacknowledged_ && timeouts_ != 0) {
        round_trip_.sample(now - *echoed);  // RFC 7323 §4.1: a timestamp says which copy arrived.
    }

    if (ack != unacknowledged_) {
        advance_to(ack, news.segments, echoed, now);
    } else if (!terms_.sack && segment.length() == 0 && !window_moved) {
        count_duplicate();  // RFC 5681 §2
    }
    if (terms_.sack && scoreboard_.detect_losses(phase_ != Phase::open, round_trip_.smoothed(), now)) {
        start_fast_recovery(next_ - unacknowledged_);
    }
}

// RFC 9293 §3.10.7.4: only a newer segment may change the window.
bool Sender::update_window(const Segment& segment, Seq ack) {
    if (ack == unacknowledged_ && segment.seq < window_seq_) return false;
    const std::size_t window = window_of(segment, terms_.window_shift);
    max_window_ = std::max(max_window_, window);
    window_seq_ = segment.seq;
    return std::exchange(window_end_, ack + window) != ack + window;
}

void Sender::advance_to(Seq ack, std::size_t segments, std::optional<Instant> echoed, Instant now) {
    const std::size_t outstanding = next_ - unacknowledged_;
    if (phase_ != Phase::fast_recovery) congestion_.on_acknowledged(ack - unacknowledged_);
    unacknowledged_ = ack;
    queue_.acknowledge(ack);
    timer_started_ = progress_at_ = now;  // RFC 6298 §5.3
    timeouts_ = 0;

    // RFC 8985 §7.4: unless the first copy is known to have arrived, a probe repaired a loss.
    if (probe_ && ack >= probe_->end) {
        if (!echoed || *echoed + timestamp_tick > probe_->at) start_fast_recovery(outstanding);
        probe_.reset();
    }
    if (phase_ != Phase::open && ack >= recovery_end_) phase_ = Phase::open;

    if (phase_ == Phase::fast_recovery && !terms_.sack) {
        // RFC 6582 §3.2: a partial ACK points at the next hole.
        duplicates_ -= std::min(duplicates_, segments == 0 ? 0 : segments - 1);
        scoreboard_.mark_first_lost();
        repeat_now_ = true;
    } else {
        duplicates_ = 0;
    }
}

void Sender::count_duplicate() {
    if (phase_ == Phase::after_timeout) return;  // RFC 6582 §4: our own retransmissions cause these.
    duplicates_ = std::min(duplicates_ + 1, scoreboard_.size());
    if (phase_ == Phase::open && duplicates_ >= Scoreboard::duplicate_threshold) {
        scoreboard_.mark_first_lost();
        start_fast_recovery(next_ - unacknowledged_);
    }
}

// RFC 6675 §5, step 4. The window is halved once for all the losses of a round trip.
void Sender::start_fast_recovery(std::size_t outstanding) {
    if (phase_ != Phase::open) return;
    phase_ = Phase::fast_recovery;
    recovery_end_ = next_;
    congestion_.on_loss(outstanding);
    repeat_now_ = scoreboard_.has_lost();
    probe_.reset();
}

Instant Sender::probe_deadline() const {
    const bool lone_segment = scoreboard_.size() == 1 && phase_ == Phase::open && queue_.unsent() == 0;
    return active_at_ + round_trip_.probe_timeout(lone_segment);
}

Instant Sender::deadline() const {
    const Instant timeout = timer_started_ + round_trip_.timeout();
    if (!scoreboard_.empty()) return std::min(timeout, probe_deadline());
    return queue_.unsent() == 0 ? never : timeout;
}

Sender::Expiry Sender::advance(Instant now) {
    if (now < deadline()) return Expiry::none;
    if (scoreboard_.empty()) {  // RFC 9293 §3.8.6.1
        timer_started_ = now;
        round_trip_.back_off();
        fill_window_ = usable_window() != 0;
        return fill_window_ ? Expiry::none : Expiry::window_probe;
    }

    active_at_ = now;
    repeat_now_ = true;
    if (now < timer_started_ + round_trip_.timeout()) {
        round_trip_.back_off_probe();
        probing_ = phase_ == Phase::open;
        if (terms_.sack) {
            scoreboard_.mark_last_lost();
        } else {
            scoreboard_.mark_first_lost();  // The peer could not tell us of any other.
        }
        return Expiry::none;
    }

    // RFC 6298 §5.4 to §5.6, and RFC 6675 §5.1.
    congestion_.on_timeout(next_ - unacknowledged_, phase_ != Phase::open);
    scoreboard_.mark_all_lost();
    round_trip_.back_off();
    timer_started_ = now;
    ++timeouts_;
    phase_ = Phase::after_timeout;
    recovery_end_ = next_;
    duplicates_ = 0;
    probe_.reset();
    return Expiry::timeout;
}

}  // namespace weft::tcpip
