// One end of an iWARP stream, from the end of MPA's set-up on. Bytes come in and FPDUs go out; requests come
// from a queue pair, and completions go back to it.
#pragma once

#include "ddp_rdmap/receiver.hpp"
#include "ddp_rdmap/sender.hpp"
#include "mpa/deframer.hpp"

namespace weft::rdmap {

// Once the QP has been flushed by anything else, the endpoint must not be used again.
class Endpoint : NonMovable {
public:
    Endpoint(QueuePair& qp, const mpa::Agreement& agreement, Extensions extensions = {});

    // The stream may be cut anywhere.
    void on_bytes(ByteView bytes);
    void on_bytes(ByteView bytes, mpa::Deframer::Spares& shared);

    [[nodiscard]] bool has_output() const;
    // Appends FPDUs of at most `max_fpdu` bytes each. Call `on_sent` when all of them have left.
    void fill(FrameBatch& batch, std::size_t max_fpdu);
    void on_sent();
    // If our ready-to-receive Read is still unanswered, follows it with an empty Write, which means nothing.
    // Linux siw overlooks what arrives right after it has sent its reply, until something more arrives.
    void nudge();

    // Begins a graceful teardown, which ends once earlier requests have completed and no response is due.
    void close() { sender_.close(); }
    [[nodiscard]] bool has_closed() const { return sender_.has_closed(); }

    // The ending is set once the stream has failed. By then the QP is in the error state, and all that is
    // left to do is to send what `fill` gives, which is our Terminate, and close.
    [[nodiscard]] const std::optional<Ending>& ending() const { return ending_; }
    // Whether a close by the peer would now cut a message short or leave a request unfinished.
    [[nodiscard]] bool in_mid_transfer() const;
    // Whether requests are waiting for the initiator to speak first.
    [[nodiscard]] bool holds_requests() const { return !may_send_ && !read_queues_.qp.sends().idle(); }

private:
    void end(const Ending& ending);

    ReadQueues read_queues_;
    mpa::Deframer deframer_;
    Sender sender_;
    Receiver receiver_;
    bool sends_markers_;
    bool may_send_;
    bool terminate_due_ = false;
    std::optional<Ending> ending_;
};

// Returns one line for the log, which says which side found what fault.
std::string describe(const Ending& ending);

}  // namespace weft::rdmap
