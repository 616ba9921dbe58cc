#include "provider/engine/reading.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/eventfd.h>

#include "core/system.hpp"

namespace weft::provider {
namespace {

using namespace std::chrono_literals;

constexpr Duration enough_of_a_turn = 5ms;  // A virtual machine charges a thread for its own pauses too.
constexpr Duration longest_settling = 2s;

bool is_runnable(pid_t thread) {
    const auto file = sys::open_with(
        SYS_openat, AT_FDCWD, fmt::format("/proc/self/task/{}/stat", thread).c_str(), O_RDONLY | O_CLOEXEC);
    std::array<char, 64> start{};
    if (!file || !sys::call(SYS_read, file->get(), start.data(), start.size() - 1)) return false;
    // The state follows the thread's name, which is in parentheses and may hold some itself.
    const std::string_view line{start.data()};
    return line.substr(line.rfind(')') + 1).starts_with(" R");
}

Duration processor_time_of(pid_t thread) {
    constexpr clockid_t thread_scheduler_clock = 6;  // As pthread_getcpuclockid builds it.
    timespec used{};
    (void)sys::call(SYS_clock_gettime, ~thread * 8 + thread_scheduler_clock, &used);
    return std::chrono::seconds{used.tv_sec} + std::chrono::nanoseconds{used.tv_nsec};
}

}  // namespace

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

void let_reader_settle(pid_t thread) {
    if (thread == 0 || thread == gettid()) return;
    const Instant deadline = Clock::now() + longest_settling;
    const Duration enough = processor_time_of(thread) + enough_of_a_turn;
    const auto is_on_its_way = [&] {
        return is_runnable(thread) || Device::get().shard().mutex().has_waiters();
    };
    while (is_on_its_way() && processor_time_of(thread) < enough && Clock::now() < deadline)
        sys::sleep_for(20us);
}

}  // namespace weft::provider
