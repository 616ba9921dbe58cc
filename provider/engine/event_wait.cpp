#include "provider/engine/event_wait.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <csignal>

#include "core/base/system.hpp"

namespace weft::provider {
namespace {

// A signal ends ppoll whether or not its handler asks for a read to be restarted, and nothing tells which
// signal it was. So a thread waits inline only while the handlers agree.
struct Handlers {
    bool some_restart = false;
    bool some_interrupt = false;

    static Handlers survey() {
        constexpr std::array faults{SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS, SIGABRT};
        const int saved = errno;
        Handlers found;
        for (int number = 1; number < NSIG; ++number) {
            struct sigaction action{};
            if (std::ranges::count(faults, number) != 0 || sigaction(number, nullptr, &action) != 0) continue;
            if (action.sa_handler == SIG_DFL && (action.sa_flags & SA_RESETHAND) == 0) continue;
            if (action.sa_handler == SIG_IGN) continue;
            ((action.sa_flags & SA_RESTART) != 0 ? found.some_restart : found.some_interrupt) = true;
        }
        errno = saved;
        return found;
    }

    // A survey takes 60 system calls, so its answer is used for a while.
    static bool agree(Instant now) {
        thread_local Instant known_until;
        thread_local Handlers known;
        if (now >= known_until) {
            known = survey();
            known_until = now + std::chrono::milliseconds{100};
        }
        return !known.some_restart || !known.some_interrupt;
    }
};

}  // namespace

bool blocks(int fd) { return (sys::call(SYS_fcntl, fd, F_GETFL).value_or(O_NONBLOCK) & O_NONBLOCK) == 0; }

Result<> wait_inline(Channel& channel, std::unique_lock<WorkerMutex>& lock) {
    Worker& worker = channel.worker().get();
    Instant now = Clock::now();
    if (!Handlers::agree(now) || !worker.on_sleep()) return {};
    std::array<pollfd, 2> watched{
        {{channel.fd(), POLLIN}, {worker.opened_transport()->descriptor(), POLLIN}}};
    Result<long> ready = 0;
    const auto is_waiting = [&] {
        return ready && channel.size() == 0 && channel.fd() >= 0 && &channel.worker().get() == &worker;
    };
    // The wait is bounded because it is no cancellation point.
    for (const Instant end = now + tuning::longest_inline_wait; now < end && is_waiting();
         now = Clock::now()) {
        timespec left = sys::to_timespec(end - now);
        lock.unlock();
        ready = sys::call(SYS_ppoll, watched.data(), watched.size(), &left, nullptr, 0);
        lock.lock();
        if (is_waiting()) channel.serve_reader([&] { worker.poll(); });
    }
    worker.on_wake();
    // A new QP may have moved the channel meanwhile.
    if (&channel.worker().get() != &worker) {
        lock.unlock();
        lock = channel.worker().lock();
    }
    const bool is_interrupted = ready == failure(std::errc::interrupted) && Handlers::survey().some_interrupt;
    return is_interrupted ? failure(std::errc::interrupted) : Result<>{};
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
