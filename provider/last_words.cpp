// What weft reports at exit, once every destructor and exit handler has had its turn to clean up.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <thread>

#include "provider/check/check.hpp"
#include "provider/engine/edge.hpp"
#include "provider/stat/stat.hpp"

namespace weft::provider {
namespace {

// A signal handler may call exit while its own thread holds the lock.
constexpr std::chrono::seconds patience{5};

void say_last_words(int status, void* /*argument*/) {
    const Instant deadline = Clock::now() + patience;
    std::unique_lock lock{Device::get().shard().mutex(), std::defer_lock};
    while (!lock.try_lock() && Clock::now() < deadline) std::this_thread::yield();
    if (!lock) log::error("exit was called inside a verb, so there are no final counters and no leak check");
    const auto fails = without_exceptions([&](Device&) -> Result<bool> {
        if (lock) stats::finish();
        return check::finish(lock.owns_lock());
    });
    if ((status & 0xff) != 0 || !fails.value_or(false)) return;
    if (lock) lock.unlock();
    (void)std::fflush(nullptr);
    _exit(check::exit_status_for_findings);
}

// Libraries' destructors are run by the last exit handler. One that is added meanwhile comes after them all.
[[gnu::destructor]] void on_unload() {
    if (stats::has_last_words() || check::is_installed()) on_exit(say_last_words, nullptr);
}

}  // namespace
}  // namespace weft::provider
