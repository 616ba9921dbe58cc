// An application thread that waits for a channel's next event, as it would wait inside the kernel.
#pragma once

#include "provider/engine/entry.hpp"
#include "provider/engine/thread_turn.hpp"

namespace weft::provider {

// Tells whether a read of the descriptor waits.
bool blocks(int fd);
// The thread drives the channel's worker while it sleeps, so that a message wakes one thread and not two.
// This returns when the channel has an event, or soon anyway, and releases `lock` only meanwhile. It fails if
// a signal came that would have interrupted a read.
Result<> wait_inline(Channel& channel, std::unique_lock<WorkerMutex>& lock);
// A kernel's channel stays open for a thread that is inside a read of it, so closing it ends no wait. This
// returns only with the error that would: a signal's, or that of a read that does not block.
std::errc outwait_closed_channel(bool blocking);

// Waits for an event, and passes it to `deliver`, which returns a `Result`.
template <typename Kind, typename Deliver>
Result<> read_next_event(int fd, Deliver deliver) {
    pthread_testcancel();
    std::shared_ptr<Kind> channel;
    bool blocking = false;
    const auto hand_over = [&](const auto& event) -> Result<bool> {
        if (!event) return false;
        channel->last_reader = this_thread();
        return deliver(*channel, *event).map([] { return true; });
    };
    auto delivered = without_exceptions([&](Device& device) -> Result<bool> {
        // Any lock will do to find the channel, and the one that this thread took last is most likely its
        // own.
        auto lock = device.workers().all()[WorkerMutex::last_index()]->lock();
        channel = device.find_channel<Kind>(fd);
        if (!channel) return failure(std::errc::bad_file_descriptor);
        if (lock.mutex() != &channel->worker().get().mutex()) {
            lock.unlock();
            lock = channel->worker().lock();
        }
        channel->worker().get().send_held_posts();
        channel->last_reader = this_thread();
        blocking = channel->size() == 0 && blocks(fd);
        if (blocking) WEFT_TRY(wait_inline(*channel, lock));
        return hand_over(channel->take());
    });
    while (delivered == false) {
        const bool has_token = Device::get().take_token(fd);
        const auto error = static_cast<std::errc>(errno);
        if (!has_token && error != std::errc::bad_file_descriptor) return failure(error);
        bool closed = false;
        delivered = locked_on(channel->worker(), [&](Device&) {
            closed = !has_token || channel->fd() < 0;
            return hand_over(closed ? std::nullopt : channel->pop());
        });
        if (closed) return failure(outwait_closed_channel(blocking));
    }
    return delivered.map([](bool) {});
}

}  // namespace weft::provider
