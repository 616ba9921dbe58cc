// The sending half of an RDMAP stream: turns requests, and responses to the peer's, into DDP segments.
#pragma once

#include "ddp_rdmap/read_queues.hpp"
#include "mpa/framer.hpp"

namespace weft::rdmap {

class Sender {
public:
    Sender(ReadQueues& read_queues, const mpa::Agreement& agreement);

    // Appends FPDUs until the batch is full, or nothing more may be sent before it has left.
    Step<> fill(FrameBatch& batch, std::size_t mulpdu);
    void write_terminate(FrameBatch& batch, const Terminate& terminate);
    // Makes an empty Write the next message, unless another is half sent.
    void queue_empty_write() {
        if (!inside_message_ && !immediate_due_) rtr_due_ = mpa::Rtr::write;
    }

    // RFC 5041 §6.2.1: what has been posted is still sent, and later requests are not.
    void close() { close_at_ = qp_.sends().posted(); }
    [[nodiscard]] bool has_closed() const { return close_at_ == qp_.sends().retired() && !has_work(); }

    // Every request before the cursor is in a batch.
    [[nodiscard]] SendQueue::Position cursor() const { return cursor_; }
    [[nodiscard]] bool has_work() const;

private:
    // Messages are never interleaved: a peer may keep state for just one.
    enum class Turn : std::uint8_t { request, response };

    [[nodiscard]] bool request_is_ready() const;
    void write_rtr();
    Step<> write_request_segment(const SendRequest& request);
    Step<> hold_or_fail(const SendRequest& request, AccessError error);
    Result<bool, AccessError> write_data_segment(const SendRequest& request);
    void write_read_request(const ReadRequest& read, std::optional<SendQueue::Position> position);
    void write_atomic_request(const SendRequest& request);
    Step<> write_response_segment(Inbound& inbound);
    Step<bool> write_read_response(Msn msn, ReadRequest& read);

    void begin_segment(const Header& header, std::size_t payload_size);
    void lend(ByteView bytes);
    void write_message(Opcode opcode, ByteView body);
    Msn& msn_of(Queue queue) { return next_msn_.at(static_cast<std::size_t>(queue)); }

    ReadQueues& read_queues_;
    QueuePair& qp_;
    mpa::Framer framer_;
    mpa::Rtr rtr_due_;
    std::array<Msn, queue_count> next_msn_{Msn::first, Msn::first, Msn::first, Msn::first};

    SendQueue::Position cursor_;
    std::optional<SendQueue::Position> close_at_;
    std::uint32_t offset_ = 0;    // The offset is within the request at the cursor.
    bool immediate_due_ = false;  // A Write has gone, and its Immediate Data has not.
    bool cursor_is_faulty_ = false;
    Turn turn_ = Turn::response;
    bool inside_message_ = false;

    // These are valid only during `fill`.
    FrameBatch* batch_ = nullptr;
    std::size_t mulpdu_ = mpa::min_mulpdu;
    bool batch_points_to_memory_ = false;
};

}  // namespace weft::rdmap
