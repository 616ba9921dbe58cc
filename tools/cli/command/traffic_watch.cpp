#include "tools/cli/command/traffic_watch.hpp"

#include <sys/stat.h>

namespace weft::command {
namespace {

constexpr int exit_no_traffic = 67;

host::Ledger create_ledger() {
    auto ledger = host::Ledger::create();
    if (!ledger) throw std::runtime_error{"cannot count the run's traffic: " + log::describe(ledger.error())};
    return std::move(*ledger);
}

void append(const std::string& path, const std::string& lines) {
    const auto written = sys::open_with(SYS_openat, AT_FDCWD, path.c_str(),
                                        O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, S_IRUSR | S_IWUSR)
                             .and_then([&](const sys::Descriptor& file) {
                                 return sys::call(SYS_write, file.get(), lines.data(), lines.size());
                             });
    if (!written) log::error("stat.file: cannot write '{}': {}", path, log::describe(written.error()));
}

}  // namespace

TrafficWatch::TrafficWatch(Environment& variables)
    : ledger_(create_ledger()), outer_ledger_(value_of(current_environment(), ledger_variable)) {
    variables[ledger_variable] = ledger_.address();
}

int TrafficWatch::conclude(int status, const Settings& settings, bool requires_traffic) const {
    QpCounters sum;
    std::string unreported;
    for (const host::Ledger::Entry& entry : ledger_.entries()) {
        sum += entry.process.totals;
        if (!entry.has_reported) unreported += to_json({}, stats::Snapshot{entry.process});
    }
    if (!settings.stat.file.empty() && !unreported.empty()) append(settings.stat.file, unreported);
    if (host::Ledger::Entry* outer = host::Ledger::join(outer_ledger_)) *outer = {{.totals = sum}, true};

    if (!requires_traffic || stats::outbound(sum).bytes + stats::inbound(sum).bytes != 0) return status;
    log::error(
        "--require-traffic: {}",
        ledger_.entries().empty()
            ? "no process opened a device; the program may have been built or set up without RDMA"
            : "a device was opened, but no byte went through it; the program may have fallen back to TCP "
              "or shared memory");
    return status != 0 ? status : exit_no_traffic;
}

}  // namespace weft::command
