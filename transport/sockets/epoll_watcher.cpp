#include "transport/sockets/epoll_watcher.hpp"

#include <sys/eventfd.h>

#include <span>

#include "core/base/deferred_wakeups.hpp"
#include "core/base/log.hpp"

namespace weft::transport::sockets {
namespace {

constexpr std::uint64_t wakeup_token = 0;

}  // namespace

Result<std::unique_ptr<EpollWatcher>> EpollWatcher::open() {
    auto epoll = sys::open_with(SYS_epoll_create1, EPOLL_CLOEXEC);
    if (!epoll) return failure(epoll.error());
    auto wakeup = sys::open_with(SYS_eventfd2, 0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (!wakeup) return failure(wakeup.error());
    // Edge-triggered, so that each write is reported once and the counter never needs reading.
    epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.u64 = wakeup_token}};
    WEFT_TRY(sys::call(SYS_epoll_ctl, epoll->get(), EPOLL_CTL_ADD, wakeup->get(), &event));
    return std::make_unique<EpollWatcher>(std::move(*epoll), std::move(*wakeup));
}

void EpollWatcher::arm(Watch& watch, Events events) {
    epoll_event event{.events = watch.armed | events | EPOLLONESHOT, .data = {.u64 = watch.token}};
    const int operation = watch.registered ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    if (const auto done = sys::call(SYS_epoll_ctl, epoll_.get(), operation, watch.fd, &event); !done) {
        return log::error("cannot watch a socket: {}; see the sysctl fs.epoll.max_user_watches",
                          log::describe(done.error()));
    }
    watch.registered = true;
    watch.armed |= events;
}

void EpollWatcher::forget(Watch& watch) {
    if (watch.registered) (void)sys::call(SYS_epoll_ctl, epoll_.get(), EPOLL_CTL_DEL, watch.fd, nullptr);
}

void EpollWatcher::wake() {
    if (!std::exchange(wakeup_sent_, true)) DeferredWakeups::wake(wakeup_.get());
}

void EpollWatcher::collect(std::vector<Report>& reports) {
    for (const epoll_event& event : std::span{events_}.first(std::exchange(event_count_, 0))) {
        if (event.data.u64 == wakeup_token) {
            wakeup_sent_ = false;
        } else {
            reports.push_back({event.data.u64, ready_from(event.events), readable | writable});
        }
    }
}

void EpollWatcher::wait(Instant deadline) {
    const timespec timeout = deadline == never ? timespec{} : time_until(deadline);
    Result<long> count = 0;
    if (has_precise_wait_) {
        count = sys::call(SYS_epoll_pwait2, epoll_.get(), events_.data(), events_.size(),
                          deadline == never ? nullptr : &timeout, nullptr, 0);
        // Older seccomp profiles and valgrind do not know this call.
        has_precise_wait_ = count || count.error() == std::errc::interrupted;
    } else {
        const long milliseconds =
            std::min(timeout.tv_sec, 3600L) * 1000 + (timeout.tv_nsec + 999'999) / 1'000'000;
        count = sys::call(SYS_epoll_pwait, epoll_.get(), events_.data(), events_.size(),
                          deadline == never ? -1 : milliseconds, nullptr, 0);
    }
    event_count_ = static_cast<std::size_t>(count.value_or(0));
}

void EpollWatcher::abandon() {
    epoll_.close();
    wakeup_.close();
}

}  // namespace weft::transport::sockets
