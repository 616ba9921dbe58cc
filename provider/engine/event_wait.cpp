#include "provider/engine/event_wait.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/eventfd.h>

#include "core/base/system.hpp"

namespace weft::provider {

bool blocks(int fd) { return (sys::call(SYS_fcntl, fd, F_GETFL).value_or(O_NONBLOCK) & O_NONBLOCK) == 0; }

bool await_token(Channel& channel, int fd) {
    ++channel.readers_waiting;
    // The thread may be cancelled in the read.
    const auto leave = [](Channel* left) { --left->readers_waiting; };
    const std::unique_ptr<Channel, decltype(leave)> waiting{&channel};
    return Device::get().take_token(fd);
}

std::errc outwait_closed_channel(bool blocking) {
    if (!blocking) return std::errc::resource_unavailable_try_again;
    // A read, unlike pause, is restarted after a signal if the application has asked for that.
    const auto silent = sys::open_with(SYS_eventfd2, 0, EFD_CLOEXEC);
    if (!silent) return std::errc::bad_file_descriptor;
    (void)Device::get().take_token(silent->get());
    return static_cast<std::errc>(errno);
}

}  // namespace weft::provider
