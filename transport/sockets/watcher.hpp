// Tells the background thread which sockets are ready. It never reads or writes one, so any thread may.
#pragma once

#include <poll.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "core/base/interface.hpp"
#include "core/base/system.hpp"
#include "core/base/time.hpp"

namespace weft::transport::sockets {

// A set of these two.
using Events = unsigned;
inline constexpr Events readable = POLLIN;
inline constexpr Events writable = POLLOUT;

struct Watch {
    int fd = -1;
    std::uint64_t token = 0;  // From 1, and never reused, so that a late report finds nobody.
    bool holds_port = false;  // Another process may want to bind it the moment that this one exits.
    bool registered = false;
    Events armed = 0;
};

struct Report {
    std::uint64_t token = 0;
    Events ready = 0;
    Events disarmed = 0;
};

// Each arming gives one report. That is how the background thread stands down: it just does not arm again.
class Watcher : public Interface {
public:
    // Adds `events` to those armed.
    virtual void arm(Watch& watch, Events events) = 0;
    // Before the descriptor is closed.
    virtual void forget(Watch& watch) = 0;
    virtual void wake() = 0;

    // The background thread calls these three in turn, and only `wait` without the lock.
    virtual void collect(std::vector<Report>& reports) = 0;
    virtual void prepare_to_wait() = 0;
    virtual void wait(Instant deadline) = 0;

    virtual void abandon() = 0;
};

// An error or a hang-up is found by trying either.
inline Events ready_from(unsigned poll_events) {
    return (poll_events & (POLLERR | POLLHUP)) != 0 ? readable | writable
                                                    : poll_events & (readable | writable);
}

inline timespec time_until(Instant deadline) {
    return sys::to_timespec(std::max(deadline - Clock::now(), Duration::zero()));
}

}  // namespace weft::transport::sockets
