// The timer that decides when an RC requester retransmits for want of an ACK, and when it gives up.
#pragma once

#include <algorithm>
#include <optional>

#include "core/settings/settings.hpp"
#include "roce/attributes.hpp"

namespace weft::roce {

// What a QP's owner knows of loss and delay that a card would not have had.
struct LocalCauses {
    bool is_queued = false;                  // The QP's packets still wait for room on the link.
    Instant overflowed_at = Instant::min();  // When a receive buffer at either end was last seen to overflow.
    Instant read_up_to = never;              // Both ends have dealt with all that reached them before this.
};

// The QP's `timeout` and `retry_cnt` decide when to give up. Programs choose them for networks that lose
// nothing, so that waiting for them after each loss would take long. Earlier tries, timed by the measured
// round trip, come on top and are not counted: to the responder they are mere duplicates. Nor does a try
// count if weft itself may have spoilt it.
class RetryTimer {
public:
    enum class Action : std::uint8_t { wait, send_again, give_up };

    RetryTimer(const ibv_qp_attr& attributes, const LinkSettings& link)
        : attributes_(attributes), link_(link) {}

    [[nodiscard]] Instant deadline() const {
        return running_ && paused_at_ == never ? std::min(early_, timeout_) : never;
    }
    // This is false once the peer has had the time to answer, and has not.
    [[nodiscard]] bool expects_answer() const { return running_ && !is_overdue_; }
    [[nodiscard]] Instant started_at() const { return started_; }

    // `from_oldest` says that the packets begin with the oldest one that is not acknowledged.
    void on_sent(Instant now, bool from_oldest) {
        sent_at_ = now;
        if (from_oldest) oldest_sent_at_ = now;
        if (!running_) return start(now);
        if (paused_at_ == never) return;
        const Duration pause = now - std::exchange(paused_at_, never);
        early_ = now + interval_;
        if (timeout_ != never) timeout_ += pause;
    }
    void start(Instant now) {
        running_ = true;
        is_overdue_ = has_sent_again_ = false;
        retries_ = 0;
        started_ = now;
        paused_at_ = never;
        const Duration simulated = 3 * (link_.delay + link_.jitter);
        interval_ = std::clamp(std::max({4 * round_trip_, 2 * latest_, simulated}), shortest_interval,
                               longest_interval);
        early_ = now + interval_;
        begin_try(now);
    }
    // Pauses until `on_sent`. A retransmission may have to wait its turn, which is not the peer's fault.
    void pause(Instant now) { paused_at_ = std::min(paused_at_, now); }
    void stop() { running_ = false; }

    // A peer that reports congestion is alive, and may have dropped our packets.
    void on_notification(Instant now) { notified_at_ = now; }

    void on_round_trip(Duration sample) {
        latest_ = sample;
        round_trip_ += (sample - round_trip_) / 8;
        doubtful_.reset();
    }
    // An answer that follows a try measures nothing, so a path that is slower than the interval would never
    // be measured. But if the same answer comes again, nothing was lost, and the wait was real.
    void on_answer(Instant now) {
        if (running_ && has_sent_again_) doubtful_ = now - started_;
        stop();
    }
    void on_repeated_answer() {
        if (doubtful_) on_round_trip(*doubtful_);
    }

    Action check(Instant now, const LocalCauses& causes) {
        if (now < deadline()) return Action::wait;
        if (causes.is_queued) {
            early_ = now + interval_;
            begin_try(now);
            return Action::wait;
        }
        const bool overflowed = std::max(causes.overflowed_at, notified_at_) > oldest_sent_at_;
        const bool is_unread = causes.read_up_to < sent_at_;
        is_overdue_ |= !is_unread;
        if (overflowed) {
            begin_try(now);
        } else if (now >= timeout_) {
            if (retries_ >= attributes_.retry_cnt) return is_unread ? extend_try(now) : Action::give_up;
            ++retries_;
            begin_try(now);
        }
        interval_ = std::min(2 * interval_, longest_interval);
        early_ = now + interval_;
        if (attributes_.retry_cnt == 0 && !overflowed) return Action::wait;
        has_sent_again_ = true;
        return Action::send_again;
    }

private:
    // A peer that is a process answers only once it has been scheduled. That is also the reason for the
    // least timeout, and for waiting twice as long as the QP says.
    static constexpr Duration shortest_interval = std::chrono::milliseconds{8};
    static constexpr Duration longest_interval = std::chrono::seconds{4};
    static constexpr std::uint8_t least_timeout = 12;
    static constexpr Duration first_extension = std::chrono::milliseconds{1};
    static constexpr Duration longest_extension = std::chrono::milliseconds{128};

    void begin_try(Instant now) {
        const std::uint8_t code = attributes_.timeout;
        timeout_ = code == 0 ? never : now + 2 * time_of(std::max(code, least_timeout));
        extension_ = first_extension;
    }
    Action extend_try(Instant now) {
        early_ = never;
        timeout_ = now + extension_;
        extension_ = std::min(2 * extension_, longest_extension);
        return Action::wait;
    }

    const ibv_qp_attr& attributes_;
    const LinkSettings& link_;
    bool running_ = false;
    bool is_overdue_ = false;
    bool has_sent_again_ = false;
    std::uint8_t retries_ = 0;
    Duration round_trip_{};
    Duration latest_{};
    std::optional<Duration> doubtful_;
    Duration interval_{};
    Duration extension_{};
    Instant started_;
    Instant sent_at_;
    Instant oldest_sent_at_;  // No packet in flight left before this.
    Instant notified_at_ = Instant::min();
    Instant paused_at_ = never;
    Instant early_ = never;
    Instant timeout_ = never;
};

}  // namespace weft::roce
