// Wakes a thread by adding 1 to an eventfd, but only once the engine's lock is free. A thread that is woken
// sooner may take the processor from the lock's holder, only to wait for it.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>

namespace weft {

// All of these need the lock.
class DeferredWakeups {
public:
    // Until this is called, a bell rings at once.
    static void wait_for_unlock() { is_waiting = true; }
    static void wake(int fd);
    static void wake_now(int fd);
    // Takes one ring back. Returns false if it is too late.
    static bool cancel(int fd);
    // Returns once every ring has reached its descriptor, which may then be read or closed.
    static void settle();
    static void after_fork_in_child();

    template <typename Mutex>
    static void unlock_and_wake(Mutex& mutex) {
        if (due.count == 0) return mutex.unlock();
        const List taken = take_due();
        mutex.unlock();
        wake_taken(taken);
    }

private:
    struct List {
        std::array<int, 8> fds;
        std::size_t count;
    };

    static List take_due();
    static void wake_taken(const List& list);

    static inline bool is_waiting = false;
    static inline List due{};
    static inline std::atomic<int> lists_in_progress{0};
};

}  // namespace weft
