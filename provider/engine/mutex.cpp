#include "provider/engine/mutex.hpp"

#include <sched.h>

#include "core/time.hpp"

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

void ShardMutex::wait_for_turn() {
    waiters_.fetch_add(1, std::memory_order_relaxed);
    if (!spin_until([&] { return mutex_.try_lock(); }, spin_for_holder)) mutex_.lock();
    waiters_.fetch_sub(1, std::memory_order_relaxed);
}

std::unique_lock<ShardMutex> ShardMutex::lock_after_others() {
    if (has_waiters() && !spin_until([&] { return !has_waiters(); }, spin_for_waiter)) {
        // A waiter that is asleep may need this core. Bounded, because one of lower priority may not get it.
        for (int turns = 0; turns < 1000 && has_waiters(); ++turns) sched_yield();
    }
    return std::unique_lock{*this};
}

}  // namespace weft::provider
