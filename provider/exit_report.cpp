// Ends connections and writes the final reports, after every other destructor and exit handler has run.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "provider/check/check.hpp"
#include "provider/engine/entry.hpp"
#include "provider/engine/shutdown.hpp"
#include "provider/stat/stat.hpp"

namespace weft::provider {
namespace {

void report_at_exit(int status, void* /*argument*/) {
    end_connections();
    if (!stats::reports_at_exit() && !check::is_installed()) return;
    std::unique_lock lock{Device::get().worker().mutex(), exit_lock_timeout};
    if (!lock) log::error("exit was called inside a verb, so there are no final counters and no leak check");
    const auto fails = without_exceptions([&](Device&) -> Result<bool> {
        if (lock) stats::finish();
        return check::finish(lock.owns_lock());
    });
    if ((status & 0xff) != 0 || !fails.value_or(false)) return;
    if (lock) lock.unlock();
    (void)std::fflush(nullptr);
    (void)sys::call(SYS_exit_group, check::exit_status_for_findings);
}

// Libraries' destructors are run by the last exit handler. One that is added meanwhile comes after them all.
[[gnu::destructor]] void on_unload() {
    if (Device::exists()) on_exit(report_at_exit, nullptr);
}

}  // namespace
}  // namespace weft::provider
