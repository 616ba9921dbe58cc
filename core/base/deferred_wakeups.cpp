#include "core/base/deferred_wakeups.hpp"

#include <algorithm>
#include <cstdint>
#include <span>

#include "core/base/system.hpp"

namespace weft {

void DeferredWakeups::wake_now(int fd) {
    const std::uint64_t one = 1;
    (void)sys::call(SYS_write, fd, &one, sizeof one);
}

void DeferredWakeups::wake(int fd) {
    if (!is_waiting || due.count == due.fds.size()) return wake_now(fd);
    due.fds.at(due.count++) = fd;
}

bool DeferredWakeups::cancel(int fd) {
    const auto listed = std::span{due.fds}.first(due.count);
    const auto found = std::ranges::find(listed, fd);
    if (found == listed.end()) return false;
    *found = listed[--due.count];
    return true;
}

// A thread that is ringing needs no lock to finish, but it may need this processor.
void DeferredWakeups::settle() {
    wake_taken(take_due());
    constexpr int most_pauses = 100'000;  // It may also be this very thread, inside a signal handler.
    for (int pauses = 0; pauses < most_pauses && lists_in_progress.load() != 0; ++pauses)
        sys::sleep_for(std::chrono::microseconds{1});
}

void DeferredWakeups::after_fork_in_child() {
    due.count = 0;
    lists_in_progress = 0;
}

DeferredWakeups::List DeferredWakeups::take_due() {
    ++lists_in_progress;
    return std::exchange(due, {});
}

void DeferredWakeups::wake_taken(const List& list) {
    for (const int fd : std::span{list.fds}.first(list.count)) wake_now(fd);
    --lists_in_progress;
}

}  // namespace weft
