#include "core/bells.hpp"

#include <algorithm>
#include <cstdint>
#include <span>

#include "core/system.hpp"

namespace weft {

void Bells::ring_now(int fd) {
    const std::uint64_t one = 1;
    (void)sys::call(SYS_write, fd, &one, sizeof one);
}

void Bells::ring(int fd) {
    if (!is_waiting || due.count == due.fds.size()) return ring_now(fd);
    due.fds.at(due.count++) = fd;
}

bool Bells::cancel(int fd) {
    const auto listed = std::span{due.fds}.first(due.count);
    const auto found = std::ranges::find(listed, fd);
    if (found == listed.end()) return false;
    *found = listed[--due.count];
    return true;
}

// A thread that is ringing needs no lock to finish, but it may need this processor.
void Bells::settle() {
    ring_taken(take_due());
    constexpr int most_pauses = 100'000;  // It may also be this very thread, inside a signal handler.
    for (int pauses = 0; pauses < most_pauses && lists_ringing.load() != 0; ++pauses)
        sys::sleep_for(std::chrono::microseconds{1});
}

void Bells::after_fork_in_child() {
    due.count = 0;
    lists_ringing = 0;
}

Bells::List Bells::take_due() {
    ++lists_ringing;
    return std::exchange(due, {});
}

void Bells::ring_taken(const List& list) {
    for (const int fd : std::span{list.fds}.first(list.count)) ring_now(fd);
    --lists_ringing;
}

}  // namespace weft
