#include "core/queues/receive_queue.hpp"

#include "core/settings/refusal.hpp"

namespace weft {

Result<> ReceiveQueue::post(const ibv_recv_wr& request) {
    const auto sge_count = static_cast<std::uint32_t>(request.num_sge);
    if (sge_count > max_sge_) {
        return refuse_quietly(std::errc::invalid_argument,
                              "receive {:#x}: num_sge is {}, but its queue was created for {}", request.wr_id,
                              request.num_sge, max_sge_);
    }
    if (entries_.full()) {
        return refuse_quietly(std::errc::not_enough_memory, "receive {:#x}: its queue of {} is full",
                              request.wr_id, depth());
    }
    entries_.push({request.wr_id, sge_count});
    for (const ibv_sge& sge : std::span{request.sg_list, sge_count}) {
        sges_.push({Iova{sge.addr}, sge.length, Key{sge.lkey}});
    }
    return {};
}

bool ReceiveQueue::take(Receive& receive) {
    if (entries_.empty()) return false;
    const Entry entry = entries_.pop();
    receive.id = entry.id;
    receive.sge_count = entry.sge_count;
    receive.capacity = 0;
    for (Sge& sge : std::span{receive.storage}.first(entry.sge_count)) {
        sge = sges_.pop();
        receive.capacity += sge.length;
    }
    if (size() < limit_) {
        limit_ = 0;
        events_->raise(IBV_EVENT_SRQ_LIMIT_REACHED);
    }
    return true;
}

Result<> ReceiveQueue::resize(std::uint32_t depth) {
    if (depth < size()) {
        return refuse(std::errc::invalid_argument, "an SRQ that holds {} receives cannot shrink to {}",
                      size(), depth);
    }
    // If memory runs out between the two steps, there must still be room for every entry's SGEs.
    if (depth < entries_.capacity()) entries_.resize(depth);
    sges_.resize(std::size_t{depth} * max_sge_);
    if (depth > entries_.capacity()) entries_.resize(depth);
    return {};
}

std::uint32_t granted_depth(QueueRounding rounding, std::uint32_t requested, std::uint32_t limit) {
    if (rounding == QueueRounding::exact) return requested;
    const std::uint64_t rounded = std::bit_ceil(std::uint64_t{requested} + 1) - 1;
    return static_cast<std::uint32_t>(std::min<std::uint64_t>(rounded, limit));
}

}  // namespace weft
