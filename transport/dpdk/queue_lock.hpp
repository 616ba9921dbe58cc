// Admits one thread at a time to each of a port's two queues.
//
// The worker's lock is not enough. The background thread polls for input without it. And when a memif peer
// leaves, EAL's thread unmaps the shared rings with no regard for a burst that is reading them.
#pragma once

#include <atomic>
#include <cstdint>

namespace weft::transport::dpdk {

struct alignas(64) QueueLock {
    std::atomic<bool> taken{false};

    bool try_lock() { return !taken.exchange(true, std::memory_order_acquire); }
    void lock();
    void unlock() { taken.store(false, std::memory_order_release); }
};

struct QueueLocks {
    QueueLock receive;
    QueueLock transmit;
};

QueueLocks& queue_locks_of(std::uint16_t port);

// How often a memif link of this process has been taken down.
std::uint32_t memif_disconnections();

}  // namespace weft::transport::dpdk
