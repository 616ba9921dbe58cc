#include "provider/engine/channel.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

#include "core/system.hpp"

namespace weft::provider {
namespace {

Result<sys::Descriptor> open_counter(std::size_t count, bool nonblocking) {
    return sys::open_with(SYS_eventfd2, count,
                          EFD_SEMAPHORE | EFD_CLOEXEC | (nonblocking ? EFD_NONBLOCK : 0));
}

}  // namespace

Result<> Channel::open(bool nonblocking) {
    return open_counter(0, nonblocking).map([&](sys::Descriptor counter) { fd_ = counter.release(); });
}

void Channel::after_fork_in_child() {
    withdrawn_in_flight_ = 0;
    const bool nonblocking = (sys::call(SYS_fcntl, fd_, F_GETFL).value_or(0) & O_NONBLOCK) != 0;
    const auto counter = open_counter(size(), nonblocking);
    if (!counter || !sys::call(SYS_dup3, counter->get(), fd_, O_CLOEXEC)) fd_ = -1;
}

void Channel::add_token() {
    const std::uint64_t one = 1;
    if (fd_ >= 0) (void)sys::call(SYS_write, fd_, &one, sizeof one);
}

void Channel::withdraw_token() {
    // The application decides whether the descriptor blocks, so this one read asks not to.
    std::uint64_t token = 0;
    const iovec buffer{&token, sizeof token};
    if (!sys::call(SYS_preadv2, fd_, &buffer, 1, -1L, -1L, RWF_NOWAIT)) ++withdrawn_in_flight_;
}

bool Channel::redeem_token() {
    if (withdrawn_in_flight_ == 0) return true;
    --withdrawn_in_flight_;
    return false;
}

void EventSource::raise(ibv_event_type event) {
    has_raised_ = true;
    if (channel_) channel_->push({this, event});
}

std::uint32_t EventSource::close() {
    if (channel_ && has_raised_) {
        channel_->withdraw_if([&](const VerbsEvent& event) { return event.source == this; });
    }
    channel_.reset();
    return delivered_;
}

}  // namespace weft::provider
