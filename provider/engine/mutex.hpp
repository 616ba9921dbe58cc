// A mutex that a thread in a loop cannot keep from the others.
#pragma once

#include <atomic>
#include <mutex>

namespace weft::provider {

class ShardMutex {
public:
    ShardMutex();

    void lock();
    bool try_lock();
    void unlock();

    // For a thread that will be back in a moment: whoever is waiting goes first.
    [[nodiscard]] std::unique_lock<ShardMutex> lock_after_others();
    [[nodiscard]] bool has_waiters() const { return waiters_.load(std::memory_order_relaxed) != 0; }
    void after_fork_in_child();

private:
    std::mutex mutex_;
    std::atomic<int> waiters_{0};
    std::atomic<int> holders_core_{-1};
};

}  // namespace weft::provider
