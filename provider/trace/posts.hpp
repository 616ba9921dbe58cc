// Remembers where a QP's send requests stand in the trace, and tells which of them a packet carries out.
#pragma once

#include "core/queues/send_queue.hpp"
#include "ddp_rdmap/segment.hpp"
#include "roce/psn.hpp"
#include "trace/format.hpp"

namespace weft::provider::tracing {

// As many posts are kept as the send queue has slots. For any other, the frame number is 0.
class Posts {
public:
    explicit Posts(std::uint32_t depth) : slots_(std::bit_ceil(depth)) {}

    // The QP begins to send afresh. The PSN matters to RoCE alone, like `packets` below.
    void restart(roce::Psn first_psn);
    void add(SendQueue::Position position, const SendRequest& request, std::uint32_t packets,
             trace::FrameNumber frame);

    [[nodiscard]] trace::FrameNumber frame_of(SendQueue::Position position) const;
    // For iWARP, call this once for each segment, in order.
    trace::FrameNumber cause_of(const rdmap::Header& header, std::size_t payload_size);
    // For RoCE, call this for a request's packet, however often it is sent.
    trace::FrameNumber cause_of(roce::Psn psn);

    // An unreliable QP goes on after a request has failed, which then has used no PSN.
    void forget_packets_from(SendQueue::Position position);

private:
    struct Post {
        trace::FrameNumber frame = 0;
        std::uint64_t first_packet = 0;  // Packets are counted from the first PSN, and never wrap.
        Operation operation = Operation::send;
        bool is_empty = false;
        bool has_immediate = false;
    };

    Post& slot(SendQueue::Position position) { return slots_[position & (slots_.size() - 1)]; }
    [[nodiscard]] SendQueue::Position oldest() const {
        return std::max(first_, end_ - std::min<std::uint64_t>(end_, slots_.size()));
    }

    std::vector<Post> slots_;
    SendQueue::Position first_ = 0;
    SendQueue::Position end_ = 0;
    SendQueue::Position unsent_ = 0;
    roce::Psn first_psn_{};
    std::uint64_t packets_ = 0;
    std::uint64_t last_seen_packet_ = 0;
};

}  // namespace weft::provider::tracing
