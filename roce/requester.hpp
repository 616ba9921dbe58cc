// The sending half of an RC QP. It sends requests, takes their acknowledgements and responses, and after a
// loss retransmits from the oldest packet that is not acknowledged (go-back-N).
#pragma once

#include "roce/context.hpp"
#include "roce/retry_timer.hpp"
#include "roce/window.hpp"

namespace weft::roce {

class Requester : NonMovable {
public:
    explicit Requester(Context& context);

    [[nodiscard]] bool has_output() const;
    void fill(PacketBatch& batch, Instant now);
    void on_response(const Packet& packet, Instant now);
    void on_congestion() { window_.on_congestion(acknowledged_, sent_); }
    void on_notification(Instant now);

    [[nodiscard]] Instant deadline() const { return std::min(timer_.deadline(), paused_until_); }
    // Returns when the wait for an answer began, if its timeout is due to be checked.
    [[nodiscard]] std::optional<Instant> unanswered_since(Instant now) const {
        return now >= timer_.deadline() ? std::optional{timer_.started_at()} : std::nullopt;
    }
    void on_timer(Instant now, const LocalCauses& causes);

    // An owner that shares a window among QPs grants packets with this. Until the first call, there is no
    // such limit. Retransmissions after a loss need no allowance.
    void allow(std::uint32_t packets) { allowed_ = (is_rnr_retry_ ? next_ : sent_) + packets; }
    [[nodiscard]] bool awaits_allowance() const {
        return next_ >= allowed_ && cursor_ != queue_.posted() && paused_until_ == never;
    }
    [[nodiscard]] bool is_rnr_retry() const { return is_rnr_retry_; }
    // Whether the peer has acknowledged anything since the send queue was last empty.
    [[nodiscard]] bool is_being_answered() const { return is_being_answered_; }
    // Packets do not count if the peer has turned them down, or should have answered by now.
    [[nodiscard]] std::uint64_t packets_under_way() const {
        return timer_.expects_answer() ? (is_rnr_retry_ ? next_ : sent_) - acknowledged_ : 0;
    }

    // Whether every request that was begun is complete.
    [[nodiscard]] bool drained() const { return queue_.retired() == begun_; }
    [[nodiscard]] Psn next_psn() const { return first_psn_ + sent_; }
    [[nodiscard]] Psn last_acknowledged_psn() const { return previous(first_psn_ + acknowledged_); }

private:
    // Packets are counted from 0 here, in 64 bits, so that only the wire sees a PSN wrap. A Read takes one
    // number for each packet of its response.
    using Count = std::uint64_t;

    [[nodiscard]] std::uint32_t packets_of(const SendRequest& request) const;
    [[nodiscard]] std::uint32_t end_of_read_part(const SendRequest& request, std::uint32_t index) const;
    [[nodiscard]] std::uint32_t window() const { return probing_ ? 1 : window_.size(); }

    Result<void, ibv_wc_status> advance(PacketBatch& batch, const SendRequest& request);
    Result<void, ibv_wc_status> write_data(PacketBatch& batch, const SendRequest& request,
                                           std::uint32_t index);
    Result<void, ibv_wc_status> write_query(PacketBatch& batch, const SendRequest& request,
                                            std::uint32_t index);

    void on_nak(Syndrome syndrome, Instant now);
    void on_rnr_nak(std::uint8_t timer_code, Instant now);
    void on_result(const Packet& packet);
    bool acknowledge_before(Count count);
    void complete_oldest();
    void on_progress(Count packets, Instant now);
    void on_loss(Instant now);
    void go_back();
    void fail(ibv_wc_status status);

    Context& context_;
    SendQueue& queue_;
    Psn first_psn_;

    // acknowledged_ <= next_ <= sent_
    Count acknowledged_ = 0;
    Count next_ = 0;
    Count sent_ = 0;
    Count allowed_ = UINT64_MAX;
    Count oldest_start_ = 0;  // The first packet of the oldest request, and of the one at the cursor.
    Count cursor_start_ = 0;
    SendQueue::Position cursor_;
    SendQueue::Position begun_;      // Requests before this have been sent or carried out, at least in part.
    std::uint32_t queries_ = 0;      // Read and atomic requests before `next_` that are not fully answered.
    bool cursor_is_faulty_ = false;  // The request at the cursor fails once earlier ones finish.

    Window window_;
    RetryTimer timer_;
    bool recovering_ = false;  // We have gone back, and nothing has been acknowledged since.
    bool probing_ = false;     // The peer was silent or not ready, so one packet goes ahead alone.
    bool is_rnr_retry_ = false;
    bool is_being_answered_ = false;
    std::uint8_t rnr_retries_ = 0;
    Instant paused_until_ = never;
    Count timed_count_ = 0;  // The round trip being measured ends when this many are acknowledged. 0: none.
    Instant timed_since_;
};

}  // namespace weft::roce
