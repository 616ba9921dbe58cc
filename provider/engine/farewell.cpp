#include "provider/engine/farewell.hpp"

#include <pthread.h>
#include <semaphore.h>

#include <csignal>
#include <cstdlib>

#include "core/thread.hpp"
#include "provider/engine/device.hpp"

namespace weft::provider {
namespace {

sem_t signalled;
std::atomic<int> caught;
pid_t catcher;

void say_farewell() {
    Device::get().shard().finish([] { Device::get().protocol().finish(); });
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
    say_farewell();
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

void arrange_farewell() {
    (void)std::atexit(say_farewell);
    const Settings& settings = Device::get().settings();
    if (settings.transport == TransportKind::dpdk && settings.dpdk.catch_signals) catch_signals();
}

}  // namespace weft::provider
