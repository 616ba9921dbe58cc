// The receiving half of an RC QP: carries out each request once, in the order of its PSN, and answers it as
// often as it is asked.
#pragma once

#include "roce/placer.hpp"

namespace weft::roce {

class Responder : NonMovable {
public:
    explicit Responder(Context& context);

    void on_request(const Packet& packet);
    // This stays true in the error state, until the NAK that explains it has left.
    [[nodiscard]] bool has_output() const { return due_ < answers_.size() || pending_ack_.has_value(); }
    [[nodiscard]] bool owes_only_an_ack() const {
        return due_ == answers_.size() && pending_ack_ && pending_ack_->type == Syndrome::Type::ack;
    }
    void fill(PacketBatch& batch);
    // Drops the due responses of a QP that failed for another reason: the peer may no longer read it.
    void forget_answers();

    // Call this when `max_dest_rd_atomic` has changed.
    void resize();
    [[nodiscard]] Psn expected_psn() const { return expected_; }

private:
    // A Read or an atomic, kept after it has been answered in case the requester asks again.
    struct Answer {
        Psn first;
        std::uint32_t packets;
        std::uint32_t msn;
        Kind kind;
        bool sent_once;
        std::uint64_t original;
        Key key;
        // The remaining fields say what is still to send.
        bool due;
        std::uint32_t next_packet;
        bool begun;
        Iova iova;
        std::uint32_t length;
    };

    Result<void, Fault> execute(const Packet& packet);
    Result<void, Fault> accept_query(const Packet& packet);
    Result<std::uint64_t, Fault> execute_on_word(const Packet& packet);
    void on_duplicate(const Packet& packet);
    void turn_down(Fault fault, Psn psn);
    void skip_answered();
    void write_answer(PacketBatch& batch, Answer& answer);
    void write_acknowledge(PacketBatch& batch, Syndrome syndrome, Psn psn);

    Context& context_;
    Placer placer_;
    Psn expected_;
    std::uint32_t msn_ = 0;  // The MSN counts the messages carried out.
    Ring<Answer> answers_;
    std::size_t due_ = 0;  // The first of `answers_` with something to send.
    // One acknowledgement waits at most, behind the answers. A later one says all that an earlier one did.
    std::optional<Syndrome> pending_ack_;
    bool awaiting_retry_ = false;  // After a NAK, packets already on their way get no further NAK.
    std::optional<Psn> failed_at_;
};

}  // namespace weft::roce
