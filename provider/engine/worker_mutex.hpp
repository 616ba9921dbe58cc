// The engine's locks. Each worker has one, and the first worker's includes all the others.
//
// The data path takes one worker's lock. Whatever changes the device (creating, registering, connecting)
// takes the first worker's, and so runs alone. That is why the data path may read the device's tables freely.
#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <span>

#include "provider/engine/tuning.hpp"

namespace weft::provider {

class WorkerMutex {
public:
    explicit WorkerMutex(unsigned index) : index_(index) {}

    void lock();
    // A signal handler may use this. It gives up at once if its own thread holds the lock.
    bool try_lock_for(Duration timeout);
    void unlock();
    // A thread that will be back in a moment calls this first, so that it cannot keep the lock from others.
    void let_waiters_go_first() const;

    [[nodiscard]] unsigned index() const { return index_; }
    // The index of the lock that this thread took last.
    static unsigned last_index();
    [[nodiscard]] bool is_held() const { return holders_core_.load(std::memory_order_relaxed) >= 0; }
    [[nodiscard]] bool has_waiters() const;
    [[nodiscard]] bool is_held_by_this_thread() const;
    // The caller holds this lock, and from now on holds `other` with it.
    void include(WorkerMutex& other);
    void after_fork_in_child() { waiters_ = 0; }

private:
    [[nodiscard]] std::span<WorkerMutex* const> included() const {
        return {included_.data(), included_count_};
    }
    bool lock_own(std::optional<Duration> timeout) { return mutex_.try_lock() || wait_for_own(timeout); }
    bool wait_for_own(std::optional<Duration> timeout);
    // Locks all the included ones, or none. Returns the one that took too long.
    WorkerMutex* lock_included(Duration timeout);
    void note_holder();

    const unsigned index_;
    std::timed_mutex mutex_;
    std::atomic<int> waiters_{0};
    std::atomic<int> holders_core_{-1};
    std::atomic<std::size_t> included_count_{0};
    std::array<WorkerMutex*, tuning::max_workers> included_{};
};

// The data path calls this before it uses what any worker may change: fast regions, windows, and the channels
// of asynchronous and rdma_cm events. The lock is released with the worker's.
void lock_shared_state();

}  // namespace weft::provider
