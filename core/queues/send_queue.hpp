// Send requests, and the send queue that holds them from posting until their slots are reclaimed.
#pragma once

#include <bit>
#include <memory>
#include <vector>

#include "core/memory/memory_table.hpp"
#include "core/network/path.hpp"

namespace weft {

struct Sge {
    Iova iova;
    std::uint32_t length;
    Key key;
};

inline constexpr std::size_t sge_limit = 32;
inline constexpr std::uint64_t max_message_size = std::uint64_t{1} << 31;

enum class Operation : std::uint8_t {
    send,
    write,
    read,
    compare_swap,
    fetch_add,
    atomic_write,  // RoCE only: eight aligned bytes that arrive as one.
    invalidate,
    bind_window,
    fast_register,
};

struct SendRequest {
    std::uint64_t id = 0;
    Operation operation = Operation::send;
    bool signaled = false;
    bool solicited = false;
    bool fenced = false;
    bool has_immediate = false;
    bool invalidates = false;     // A Send invalidates a key at the peer, and a Read a local one.
    std::uint32_t immediate = 0;  // The value is in host order.
    Key invalidate_key{};
    std::uint32_t length = 0;
    Key remote_key{};
    Iova remote_iova{};
    std::uint64_t compare_or_add = 0;
    std::uint64_t swap = 0;
    std::span<const Sge> sges;
    ByteView inline_data;  // An inline request has this instead of `sges`.
    const Remap* remap = nullptr;
    const Destination* destination = nullptr;  // Only a UD request has one.

    // A local request puts nothing on the wire.
    [[nodiscard]] bool is_local() const { return operation >= Operation::invalidate; }
    [[nodiscard]] bool is_atomic() const {
        return operation == Operation::compare_swap || operation == Operation::fetch_add;
    }
    // A request that awaits a response counts against ORD.
    [[nodiscard]] bool awaits_response() const { return operation >= Operation::read && !is_local(); }
};

// Requests are numbered from 0 in the order of posting, and pass three marks:
//
//     reclaimed <= retired <= posted
//
// The protocol retires a request when it is done. As on hardware, the slot comes back only when the
// application polls that request's completion, or a later one of this queue.
class SendQueue : NonMovable {
public:
    using Position = std::uint64_t;

    SendQueue(std::uint32_t depth, std::uint32_t max_sge, std::uint32_t max_inline)
        : depth_(depth),
          max_sge_(max_sge),
          max_inline_(max_inline),
          slots_(std::bit_ceil(depth)),
          sges_(std::make_unique_for_overwrite<Array<Sge>>(slots_.size() * max_sge)),
          inline_(std::make_unique_for_overwrite<Array<std::byte>>(slots_.size() * max_inline)) {}

    // To post, fill `stage()` and its storage, call `advance()`, and at the end of a list `commit()`.
    [[nodiscard]] bool full() const { return staged_ - reclaimed_ == depth_; }
    SendRequest& stage() { return slots_[slot_of(staged_)].request = {}; }
    std::span<Sge> sge_storage() { return {sges_.get() + slot_of(staged_) * max_sge_, max_sge_}; }
    MutableBytes inline_storage() { return {inline_.get() + slot_of(staged_) * max_inline_, max_inline_}; }
    Remap& remap_storage() {
        std::unique_ptr<Remap>& remap = slots_[slot_of(staged_)].remap;
        if (!remap) remap = std::make_unique<Remap>();
        return *remap;
    }
    Destination& destination_storage() {
        std::unique_ptr<Destination>& destination = slots_[slot_of(staged_)].destination;
        if (!destination) destination = std::make_unique<Destination>();
        return *destination;
    }
    void advance() { ++staged_; }
    void commit() { posted_ = staged_; }
    void roll_back() { staged_ = posted_; }

    [[nodiscard]] Position posted() const { return posted_; }
    [[nodiscard]] Position retired() const { return retired_; }
    [[nodiscard]] Position reclaimed() const { return reclaimed_; }
    [[nodiscard]] bool idle() const { return retired_ == posted_; }
    const SendRequest& operator[](Position position) const { return slots_[slot_of(position)].request; }
    const SendRequest& retire() { return (*this)[retired_++]; }

    void reclaim_before(Position position) { reclaimed_ = position; }
    void clear() { reclaimed_ = retired_ = posted_ = staged_; }

    // The queue is stuck if it is full of unsignaled requests, since no completion will free a slot.
    [[nodiscard]] bool is_stuck() const {
        for (Position position = reclaimed_; position != staged_; ++position) {
            if ((*this)[position].signaled) return false;
        }
        return full();
    }

private:
    template <typename T>
    using Array = T[];  // A vector would touch every page.

    struct Slot {
        SendRequest request;
        std::unique_ptr<Remap> remap;  // It is kept for the slot's next register or bind request.
        std::unique_ptr<Destination> destination;
    };

    [[nodiscard]] std::size_t slot_of(Position position) const { return position & (slots_.size() - 1); }

    std::uint32_t depth_;
    std::uint32_t max_sge_;
    std::uint32_t max_inline_;
    std::vector<Slot> slots_;
    std::unique_ptr<Array<Sge>> sges_;
    std::unique_ptr<Array<std::byte>> inline_;
    Position reclaimed_ = 0;
    Position retired_ = 0;
    Position posted_ = 0;
    Position staged_ = 0;
};

}  // namespace weft
