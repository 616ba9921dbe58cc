// Carries out a peer's Send or atomic on a queue pair, whichever protocol brought it.
#pragma once

#include "core/memory/atomics.hpp"
#include "core/queues/queue_pair.hpp"

namespace weft {

// Why a peer's request was not carried out. Each protocol has its own codes for telling the peer.
struct Denial {
    enum class Reason : std::uint8_t {
        no_receive,
        // These three have completed the receive with an error.
        bad_offset,
        too_long,
        bad_receive,
        // These two apply to atomics.
        not_granted,
        misaligned,
    };

    Reason reason;
    AccessError cause{};  // It explains `bad_receive` and `not_granted`.
};

// Places a part of a Send in the current receive.
inline Result<void, Denial> fill_receive(QueuePair& qp, std::uint32_t offset, ByteView bytes) {
    using enum Denial::Reason;
    const Receive* receive = qp.current_receive();
    if (receive == nullptr) return failure(Denial{no_receive});
    const std::uint64_t capacity = std::min(receive->capacity, max_message_size);
    if (offset + bytes.size() > capacity) {
        qp.complete_receive({.status = IBV_WC_LOC_LEN_ERR});
        // A message that fills its buffer and goes on has done nothing wrong with its offsets.
        return failure(Denial{offset > capacity ? bad_offset : too_long});
    }
    const auto placed = qp.scatter_to_receive(offset, bytes);
    if (placed) return {};
    qp.complete_receive({.status = IBV_WC_LOC_PROT_ERR});
    return failure(Denial{bad_receive, placed.error()});
}

// Completes the current receive. A key that the message names is invalid by the time that the application
// sees it (RFC 5040 §5.3); if that cannot be, the receive fails.
inline Result<void, AccessError> deliver_receive(QueuePair& qp, const Delivery& delivery) {
    Result<void, AccessError> outcome;
    if ((delivery.flags & IBV_WC_WITH_INV) != 0) {
        outcome = qp.memory().invalidate_for_peer(Key{delivery.immediate_or_key}, qp.identity());
    }
    qp.complete_receive(outcome ? delivery : Delivery{.status = IBV_WC_LOC_ACCESS_ERR});
    return outcome;
}

// Returns the word's original value. It must be aligned both in the region's numbering and in memory.
inline Result<std::uint64_t, Denial> execute_atomic(QueuePair& qp, Key key, Iova iova,
                                                    const AtomicOperation& operation,
                                                    Access needed = IBV_ACCESS_REMOTE_ATOMIC) {
    using enum Denial::Reason;
    if (number(iova) % AtomicOperation::size != 0) return failure(Denial{misaligned});
    const auto target = qp.resolve_remote(key, iova, AtomicOperation::size, needed);
    if (!target) return failure(Denial{not_granted, target.error()});
    const auto original = operation.execute(*target);
    if (!original) return failure(Denial{misaligned});
    qp.count(Traffic::peer_atomic, AtomicOperation::size);
    return *original;
}

}  // namespace weft
