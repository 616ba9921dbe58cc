// A mutex that a thread in a loop cannot keep from the others.
#pragma once

#include <atomic>
#include <mutex>

namespace weft::provider {

class ShardMutex {
public:
    void lock() {
        if (!mutex_.try_lock()) wait_for_turn();
    }
    bool try_lock() { return mutex_.try_lock(); }
    void unlock() { mutex_.unlock(); }

    // For a thread that will be back in a moment: whoever is waiting goes first.
    [[nodiscard]] std::unique_lock<ShardMutex> lock_after_others();
    [[nodiscard]] bool has_waiters() const { return waiters_.load(std::memory_order_relaxed) != 0; }
    void forget_waiters() { waiters_ = 0; }

private:
    void wait_for_turn();

    std::mutex mutex_;
    std::atomic<int> waiters_{0};
};

}  // namespace weft::provider
