#include "provider/engine/channel.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

#include "core/base/system.hpp"
#include "provider/engine/device.hpp"

namespace weft::provider {
namespace {

// It keeps its low number, because the application may use it with select.
Result<sys::Descriptor> open_counter(std::size_t count, bool nonblocking) {
    return sys::call(SYS_eventfd2, count, EFD_SEMAPHORE | EFD_CLOEXEC | (nonblocking ? EFD_NONBLOCK : 0))
        .map([](long fd) { return sys::Descriptor{static_cast<int>(fd)}; });
}

// The application decides whether the descriptor blocks, so this one read asks not to.
bool read_token_now(int fd) {
    std::uint64_t token = 0;
    const iovec buffer{&token, sizeof token};
    return sys::call(SYS_preadv2, fd, &buffer, 1, -1L, -1L, RWF_NOWAIT).has_value();
}

}  // namespace

Result<> Channel::open(bool nonblocking) {
    fds_.reserve(1);
    return open_counter(0, nonblocking).map([&](sys::Descriptor counter) { add_copy(counter.release()); });
}

void Channel::remove_copy(int fd) {
    std::erase(fds_, fd);
    if (fds_.empty()) on_closed();
}

void Channel::after_fork_in_child() {
    withdrawn_in_flight_ = 0;
    const bool nonblocking = (sys::call(SYS_fcntl, fd(), F_GETFL).value_or(0) & O_NONBLOCK) != 0;
    const auto counter = open_counter(size(), nonblocking);
    std::erase_if(fds_, [&](int fd) {
        const bool closes_on_exec = sys::call(SYS_fcntl, fd, F_GETFD) != 0;
        return !counter || !sys::call(SYS_dup3, counter->get(), fd, closes_on_exec ? O_CLOEXEC : 0);
    });
}

const WorkerRef& Channel::worker() const {
    if (assignment) return *assignment;
    return Device::get().worker();
}

void Channel::add_token() {
    const std::uint64_t one = 1;
    if (std::exchange(is_reader_waiting_, false)) {
        has_event_without_token_ = true;
    } else if (fd() >= 0) {
        (void)sys::call(SYS_write, fd(), &one, sizeof one);
    }
}

void Channel::withdraw_token() {
    if (!std::exchange(has_event_without_token_, false) && !read_token_now(fd())) ++withdrawn_in_flight_;
}

bool Channel::redeem_token() {
    if (withdrawn_in_flight_ == 0) return true;
    --withdrawn_in_flight_;
    return false;
}

void EventSource::raise(ibv_event_type event) {
    ++raised_;
    if (channel_) channel_->push({this, event});
}

std::uint32_t EventSource::close() {
    if (channel_ && raised_ != delivered_) {
        channel_->withdraw_if([&](const VerbsEvent& event) { return event.source == this; });
    }
    channel_.reset();
    return delivered_;
}

}  // namespace weft::provider
