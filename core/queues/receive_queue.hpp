// A queue of posted receives, which is a QP's own or a shared receive queue.
#pragma once

#include <array>

#include "core/base/ring.hpp"
#include "core/queues/events.hpp"
#include "core/queues/send_queue.hpp"

namespace weft {

// A receive that a message has taken off its queue. It is a copy, so the queue may be resized meanwhile.
struct Receive {
    std::uint64_t id = 0;
    std::uint64_t capacity = 0;
    std::uint32_t sge_count = 0;
    std::array<Sge, sge_limit> storage{};

    [[nodiscard]] std::span<const Sge> sges() const { return std::span{storage}.first(sge_count); }
};

class ReceiveQueue : NonMovable {
public:
    ReceiveQueue(PdId pd, std::uint32_t depth, std::uint32_t max_sge)
        : pd_(pd), max_sge_(max_sge), entries_(depth), sges_(std::size_t{depth} * max_sge) {}

    [[nodiscard]] PdId pd() const { return pd_; }
    [[nodiscard]] std::uint32_t depth() const { return static_cast<std::uint32_t>(entries_.capacity()); }
    [[nodiscard]] std::uint32_t size() const { return static_cast<std::uint32_t>(entries_.size()); }
    [[nodiscard]] std::uint32_t max_sge() const { return max_sge_; }
    [[nodiscard]] std::uint32_t limit() const { return limit_; }

    Result<> post(const ibv_recv_wr& request);
    // Moves the oldest receive into `receive`, if there is one.
    bool take(Receive& receive);

    // The posted receives are kept, in order.
    Result<> resize(std::uint32_t depth);
    // Raises one IBV_EVENT_SRQ_LIMIT_REACHED when a message leaves fewer than `limit` receives. 0 disarms.
    void arm(std::uint32_t limit, EventSink& events) {
        limit_ = limit;
        events_ = &events;
    }
    void clear() {
        entries_.clear();
        sges_.clear();
    }

private:
    struct Entry {
        std::uint64_t id;
        std::uint32_t sge_count;
    };

    PdId pd_;
    std::uint32_t max_sge_;
    Ring<Entry> entries_;
    Ring<Sge> sges_;
    std::uint32_t limit_ = 0;
    EventSink* events_ = nullptr;
};

// The size that a queue gets when `requested` is asked for: never less, and never above `limit`.
std::uint32_t granted_depth(QueueRounding rounding, std::uint32_t requested, std::uint32_t limit);

}  // namespace weft
