// A mutex that a thread in a loop cannot keep from the others.
#pragma once

#include <pthread.h>

#include <atomic>
#include <mutex>

#include "core/base/time.hpp"

namespace weft::provider {

class WorkerMutex {
public:
    WorkerMutex();

    void lock();
    bool try_lock();
    // For a thread that may be in a signal handler. It gives up at once if it holds the lock already.
    bool try_lock_for(Duration patience);
    void unlock();

    // For a thread that will be back in a moment: whoever is waiting goes first.
    [[nodiscard]] std::unique_lock<WorkerMutex> lock_after_others();
    [[nodiscard]] bool has_waiters() const { return waiters_.load(std::memory_order_relaxed) != 0; }
    [[nodiscard]] bool is_held_by_this_thread() const {
        return pthread_equal(holder_.load(std::memory_order_relaxed), pthread_self()) != 0;
    }
    void after_fork_in_child();

private:
    void note_holder();

    std::mutex mutex_;
    std::atomic<int> waiters_{0};
    std::atomic<pthread_t> holder_{};
    std::atomic<int> holders_core_{-1};
};

}  // namespace weft::provider
