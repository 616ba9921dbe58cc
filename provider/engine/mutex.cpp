#include "provider/engine/mutex.hpp"

#include <sched.h>

#include "core/base/deferred_wakeups.hpp"
#include "core/memory/page_watch.hpp"

namespace weft::provider {
namespace {

using namespace std::chrono_literals;

// The lock is mostly held for one system call, which takes less time than to sleep and be woken.
constexpr Duration spin_for_holder = 15us;
constexpr Duration spin_for_waiter = 2us;

template <typename Condition>
bool spin_until(Condition condition, Duration limit) {
    for (const Instant end = Clock::now() + limit; Clock::now() < end;) {
        if (condition()) return true;
    }
    return false;
}

}  // namespace

WorkerMutex::WorkerMutex() { DeferredWakeups::wait_for_unlock(); }

void WorkerMutex::note_holder() {
    holder_.store(pthread_self(), std::memory_order_relaxed);
    holders_core_.store(sched_getcpu(), std::memory_order_relaxed);
}

bool WorkerMutex::try_lock() {
    if (!mutex_.try_lock()) return false;
    note_holder();
    return true;
}

bool WorkerMutex::try_lock_for(Duration patience) {
    if (is_held_by_this_thread()) return false;
    waiters_.fetch_add(1, std::memory_order_relaxed);
    bool locked = try_lock();
    for (const Instant end = Clock::now() + patience; !locked && Clock::now() < end; locked = try_lock())
        sched_yield();
    waiters_.fetch_sub(1, std::memory_order_relaxed);
    return locked;
}

void WorkerMutex::lock() {
    if (try_lock()) return;
    waiters_.fetch_add(1, std::memory_order_relaxed);
    const bool holder_may_be_running = holders_core_.load(std::memory_order_relaxed) != sched_getcpu();
    if (!holder_may_be_running || !spin_until([&] { return try_lock(); }, spin_for_holder)) {
        mutex_.lock();
        note_holder();
    }
    waiters_.fetch_sub(1, std::memory_order_relaxed);
}

void WorkerMutex::unlock() {
    PageWatch::end_accesses();
    holder_.store({}, std::memory_order_relaxed);
    DeferredWakeups::unlock_and_wake(mutex_);
}

void WorkerMutex::after_fork_in_child() {
    waiters_ = 0;
    DeferredWakeups::after_fork_in_child();
}

std::unique_lock<WorkerMutex> WorkerMutex::lock_after_others() {
    if (has_waiters() && !spin_until([&] { return !has_waiters(); }, spin_for_waiter)) {
        // A waiter that is asleep may need this core. Bounded, because one of lower priority may not get it.
        for (int turns = 0; turns < 1000 && has_waiters(); ++turns) sched_yield();
    }
    return std::unique_lock{*this};
}

}  // namespace weft::provider
