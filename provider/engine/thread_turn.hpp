// Gives another of the application's threads the head start that it would have on a card.
//
// A card takes so long to disconnect or to destroy a channel that a thread which was woken just before has
// finished its work by then, and programs rely on that. weft takes microseconds.
#pragma once

#include <sys/types.h>

#include <vector>

#include "core/base/time.hpp"

namespace weft::provider {

// Returns what gettid would, without a system call.
pid_t this_thread();
// Appends the ids of all threads of the process.
void list_all_threads(std::vector<pid_t>& threads);

class ThreadTurn {
public:
    // The turn starts now. Thread 0 stands for none.
    explicit ThreadTurn(pid_t thread);

    // Returns once the thread sleeps, or has had the processor for a while. Call it without the lock.
    void await() const;

private:
    pid_t thread_;
    Duration ends_at_;  // The time is on the thread's own CPU clock.
};

}  // namespace weft::provider
