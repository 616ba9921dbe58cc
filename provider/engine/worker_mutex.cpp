#include "provider/engine/worker_mutex.hpp"

#include <sched.h>

#include <algorithm>
#include <bit>

#include "core/memory/page_watch.hpp"

namespace weft::provider {
namespace {

static_assert(tuning::max_workers < PageWatch::max_accessors);

// A signal handler that ends the process takes more locks while its thread holds one.
struct LockState {
    std::uint32_t held = 0;                // A bit for each worker. The first worker's stands for all.
    std::uint32_t shared_state_under = 0;  // What was held when the shared state was locked, if it is.
    unsigned last = 0;
};
thread_local LockState own_locks;
std::mutex shared_state_mutex;

// The lock is mostly held for one system call, which takes less time than to sleep and be woken.
template <typename Condition>
bool spin_until(Condition condition) {
    for (const Instant end = Clock::now() + tuning::lock_spin; Clock::now() < end;) {
        if (condition()) return true;
    }
    return false;
}

}  // namespace

void lock_shared_state() {
    if (own_locks.shared_state_under != 0) return;
    shared_state_mutex.lock();
    own_locks.shared_state_under = own_locks.held;
}

unsigned WorkerMutex::last_index() { return own_locks.last; }
bool WorkerMutex::is_held_by_this_thread() const { return (own_locks.held & (1U | 1U << index_)) != 0; }

bool WorkerMutex::has_waiters() const {
    return waiters_.load(std::memory_order_relaxed) != 0 ||
           std::ranges::any_of(included(), [](const WorkerMutex* other) { return other->waiters_ != 0; });
}

void WorkerMutex::include(WorkerMutex& other) {
    other.mutex_.lock();
    included_.at(included_count_) = &other;
    ++included_count_;
}

void WorkerMutex::note_holder() {
    own_locks.held |= 1U << index_;
    own_locks.last = index_;
    holders_core_.store(sched_getcpu(), std::memory_order_relaxed);
}

bool WorkerMutex::wait_for_own(std::optional<Duration> timeout) {
    waiters_.fetch_add(1, std::memory_order_relaxed);
    const bool holder_may_be_running = holders_core_.load(std::memory_order_relaxed) != sched_getcpu();
    const bool locked = (holder_may_be_running && spin_until([&] { return mutex_.try_lock(); })) ||
                        (timeout ? mutex_.try_lock_until(std::chrono::system_clock::now() + *timeout)
                                 : (mutex_.lock(), true));
    waiters_.fetch_sub(1, std::memory_order_relaxed);
    return locked;
}

WorkerMutex* WorkerMutex::lock_included(Duration timeout) {
    const auto others = included();
    const auto refused =
        std::ranges::find_if_not(others, [&](auto* other) { return other->lock_own(timeout); });
    if (refused == others.end()) return nullptr;
    for (WorkerMutex* other : std::span{others.begin(), refused}) other->mutex_.unlock();
    return *refused;
}

// A worker whose holder is stuck must not stop the others, so their locks are released while it is awaited.
void WorkerMutex::lock() {
    lock_own({});
    for (Duration timeout = tuning::lease; included_count_ != 0; timeout *= 2) {
        WorkerMutex* slow = lock_included(timeout);
        if (slow == nullptr) break;
        slow->lock_own({});
        slow->mutex_.unlock();
    }
    note_holder();
}

bool WorkerMutex::try_lock_for(Duration timeout) {
    if (is_held_by_this_thread() || (index_ == 0 && own_locks.held != 0)) return false;
    if (!lock_own(timeout)) return false;
    const bool locked = lock_included(timeout) == nullptr;
    locked ? note_holder() : mutex_.unlock();
    return locked;
}

void WorkerMutex::unlock() {
    PageWatch::end_accesses(index_);
    holders_core_.store(-1, std::memory_order_relaxed);
    if (own_locks.shared_state_under == own_locks.held) {
        own_locks.shared_state_under = 0;
        shared_state_mutex.unlock();
    }
    own_locks.held &= ~(1U << index_);
    if (own_locks.held != 0) own_locks.last = std::countr_zero(own_locks.held);
    for (WorkerMutex* other : included()) other->mutex_.unlock();
    mutex_.unlock();
}

void WorkerMutex::let_waiters_go_first() const {
    // A waiter that is asleep may need this core. The wait is bounded: one of lower priority may not get it.
    constexpr int most_yields = 1000;
    for (int yields = 0; yields < most_yields && has_waiters(); ++yields) sched_yield();
}

}  // namespace weft::provider
