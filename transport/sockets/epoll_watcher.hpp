// The watcher for where io_uring is forbidden, as it is under Docker's default profile.
#pragma once

#include <sys/epoll.h>

#include <array>

#include "core/base/system.hpp"
#include "transport/sockets/watcher.hpp"

namespace weft::transport::sockets {

class EpollWatcher final : public Watcher {
public:
    static Result<std::unique_ptr<EpollWatcher>> open();
    EpollWatcher(sys::Descriptor epoll, sys::Descriptor wakeup)
        : epoll_(std::move(epoll)), wakeup_(std::move(wakeup)) {}

    void arm(Watch& watch, Events events) override;
    void forget(Watch& watch) override;
    void wake() override;
    void collect(std::vector<Report>& reports) override;
    void prepare_to_wait() override {}
    void wait(Instant deadline) override;
    void abandon() override;

    // Readable while `wait` would not block.
    [[nodiscard]] int descriptor() const { return epoll_.get(); }

private:
    sys::Descriptor epoll_;
    sys::Descriptor wakeup_;
    bool wakeup_sent_ = false;
    bool has_precise_wait_ = true;
    std::array<epoll_event, 64> events_{};
    std::size_t event_count_ = 0;
};

}  // namespace weft::transport::sockets
