#include "provider/engine/shutdown.hpp"

#include <pthread.h>
#include <semaphore.h>

#include <csignal>
#include <cstdlib>

#include "core/base/thread.hpp"
#include "provider/engine/entry.hpp"

namespace weft::provider {
namespace {

sem_t signalled;
std::atomic<int> caught;
pid_t catcher;

// An exiting process gives up on its peers if they take fewer bytes than this within the timeout.
constexpr std::uint64_t least_progress = 16 << 10;
constexpr std::chrono::seconds delivery_timeout{10};
constexpr std::chrono::microseconds time_between_checks{500};

// Nothing changes while a signal handler has interrupted the lock's holder, so that thread may read too.
std::uint64_t pause_and_count_undelivered(Device& device) {
    std::uint64_t sum = 0;
    for (const auto& worker : device.workers().all()) {
        const std::unique_lock lock{worker->mutex(), exit_lock_timeout};
        if ((!lock && !worker->mutex().is_held_by_this_thread()) || !worker->opened_transport()) continue;
        for (Protocol* protocol : device.protocols()) protocol->set_paused(true);
        sum += worker->opened_transport()->undelivered();
    }
    return sum;
}

// The interrupted thread may hold any lock, so another does the work. The handler has already been reset.
void on_signal(int number) {
    struct sigaction current{};
    sigaction(number, nullptr, &current);
    if (current.sa_handler != SIG_DFL) return;  // A later handler of the application's has called this one.
    if (getpid() != catcher) return (void)raise(number);
    caught = number;
    sem_post(&signalled);
}

void* await_signal(void* /*unused*/) {
    pthread_setname_np(pthread_self(), "weft-signals");
    while (sem_wait(&signalled) != 0) continue;
    end_connections();
    kill(getpid(), caught);
    for (;;) pause();
}

void catch_signals() {
    catcher = getpid();
    sem_init(&signalled, 0, 0);
    if (const auto started = start_quiet_thread(await_signal, nullptr); !started)
        return log::warn("dpdk.catch_signals needs a thread: {}", log::describe(started.error()));

    for (const int number : {SIGHUP, SIGINT, SIGTERM}) {
        struct sigaction action{};
        if (sigaction(number, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) continue;
        action.sa_handler = on_signal;
        action.sa_flags = static_cast<int>(SA_RESTART | SA_RESETHAND);
        sigaction(number, &action, nullptr);
    }
}

}  // namespace

// The background thread does the work. It also goes on reading, because input that finds a closed socket
// makes the kernel reset the connection, and drop what it has yet to send.
bool deliver_completed_requests() {
    Device& device = Device::get();
    if (const std::unique_lock lock{device.worker().mutex(), exit_lock_timeout}) {
        (void)without_exceptions([&](Device&) -> Result<> {
            for (const auto& worker : device.workers().all()) worker->send_held_posts();
            return {};
        });
    }
    std::uint64_t left = pause_and_count_undelivered(device);
    if (const std::unique_lock lock{device.worker().mutex(), exit_lock_timeout}) {
        for (Protocol* protocol : device.protocols()) protocol->drain();
    }
    while (left != 0) {
        const std::uint64_t goal = left - std::min(left, least_progress);
        for (const Instant end = Clock::now() + delivery_timeout; left > goal && Clock::now() < end;) {
            sys::sleep_for(time_between_checks);
            left = pause_and_count_undelivered(device);
        }
        if (left <= goal) continue;
        log::error(
            "{} bytes that were reported complete may be lost: the process is leaving, and has waited {} s "
            "for its peers to take them",
            left, delivery_timeout.count());
        return false;
    }
    return true;
}

void resume_requests() {
    const std::unique_lock lock{Device::get().worker().mutex(), exit_lock_timeout};
    if (!lock) return;
    (void)without_exceptions([](Device& device) -> Result<> {
        for (Protocol* protocol : device.protocols()) protocol->set_paused(false);
        return {};
    });
}

void end_connections() {
    const bool delivered = deliver_completed_requests();
    const std::unique_lock lock{Device::get().worker().mutex(), exit_lock_timeout};
    if (!lock || Device::get().worker().opened_transport() == nullptr) return;
    (void)without_exceptions([&](Device& device) -> Result<> {
        for (Protocol* protocol : device.protocols()) protocol->finish();
        device.worker().opened_transport()->finish(delivered ? delivery_timeout : Duration{});
        return {};
    });
}

void arrange_shutdown(bool on_signals) {
    // Handlers that were registered earlier run later, and may still post.
    (void)std::at_quick_exit([] {
        deliver_completed_requests();
        resume_requests();
    });
    if (on_signals) catch_signals();
}

}  // namespace weft::provider
