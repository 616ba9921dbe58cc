// An application thread that waits for a channel's next event, as it would wait inside the kernel.
#pragma once

#include "provider/engine/entry.hpp"
#include "provider/engine/thread_turn.hpp"

namespace weft::provider {

// Whether a read of the descriptor waits.
bool blocks(int fd);
// As `Device::take_token`.
bool await_token(Channel& channel, int fd);
// A kernel's channel stays open for a thread that is inside a read of it, so closing it ends no wait.
// Returns only with the error that would: a signal's, or that of a read that does not block.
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
        std::unique_lock lock{device.worker().mutex()};
        device.worker().run_due_work();
        channel = device.find_channel<Kind>(fd);
        if (!channel) return failure(std::errc::bad_file_descriptor);
        channel->last_reader = this_thread();
        blocking = channel->size() == 0 && blocks(fd);
        if (blocking) WEFT_TRY(device.inline_waiter().serve_until_event(channel, lock));
        return hand_over(channel->take());
    });
    while (delivered == false) {
        const bool has_token = blocking ? await_token(*channel, fd) : Device::get().take_token(fd);
        const auto error = static_cast<std::errc>(errno);
        if (!has_token && error != std::errc::bad_file_descriptor) return failure(error);
        bool closed = false;
        delivered = locked([&](Device&) {
            closed = !has_token || channel->fd() < 0;
            return hand_over(closed ? std::nullopt : channel->pop());
        });
        if (closed) return failure(outwait_closed_channel(blocking));
    }
    return delivered.map([](bool) {});
}

}  // namespace weft::provider
