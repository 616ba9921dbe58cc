#include "provider/trace/posts.hpp"

namespace weft::provider::tracing {
namespace {

using rdmap::Opcode;

bool is_immediate(Opcode opcode) {
    return opcode == Opcode::immediate || opcode == Opcode::immediate_solicited;
}

bool carries_out(Opcode opcode, Operation operation) {
    switch (operation) {
        case Operation::send: return opcode >= Opcode::send && opcode <= Opcode::send_solicited_invalidate;
        case Operation::write: return opcode == Opcode::write || is_immediate(opcode);
        case Operation::read: return opcode == Opcode::read_request;
        default: return opcode == Opcode::atomic_request;
    }
}

}  // namespace

void Posts::restart(roce::Psn first_psn) {
    first_ = unsent_ = end_;
    first_psn_ = first_psn;
    packets_ = last_seen_packet_ = 0;
}

void Posts::add(SendQueue::Position position, const SendRequest& request, std::uint32_t packets,
                trace::FrameNumber frame) {
    slot(position) = {frame, packets_, request.operation, request.length == 0, request.has_immediate};
    packets_ += packets;
    end_ = position + 1;
}

trace::FrameNumber Posts::frame_of(SendQueue::Position position) const {
    return position >= oldest() && position < end_ ? slots_[position & (slots_.size() - 1)].frame : 0;
}

// Requests leave in order. Between them come responses, and empty messages that the protocol sends itself.
trace::FrameNumber Posts::cause_of(const rdmap::Header& header, std::size_t payload_size) {
    unsent_ = std::max(unsent_, oldest());
    while (unsent_ != end_ && slot(unsent_).operation >= Operation::invalidate) ++unsent_;
    if (unsent_ == end_) return 0;
    const Post& post = slot(unsent_);
    if (!carries_out(header.opcode, post.operation) || (payload_size == 0 && !post.is_empty)) return 0;
    if (header.last && (!post.has_immediate || is_immediate(header.opcode))) ++unsent_;
    return post.frame;
}

trace::FrameNumber Posts::cause_of(roce::Psn psn) {
    const std::uint64_t packet =
        last_seen_packet_ +
        static_cast<std::uint64_t>(std::int64_t{distance(first_psn_ + last_seen_packet_, psn)});
    if (packet >= packets_) return 0;
    last_seen_packet_ = packet;
    // This binary search finds the last request that starts no later than the packet.
    SendQueue::Position low = oldest();
    for (SendQueue::Position high = end_; low != high;) {
        const SendQueue::Position middle = low + (high - low) / 2;
        if (slot(middle).first_packet <= packet) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return frame_of(low - 1);
}

void Posts::forget_packets_from(SendQueue::Position position) {
    if (position < oldest() || position >= end_) return;
    packets_ = slot(position).first_packet;
    for (; position != end_; ++position) slot(position).first_packet = packets_;
}

}  // namespace weft::provider::tracing
