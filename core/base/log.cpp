#include "core/base/log.hpp"

#include <poll.h>

#include <array>
#include <atomic>
#include <chrono>

#include "core/base/system.hpp"

namespace weft::log {
namespace {

std::atomic<Level> threshold{Level::warn};

// A peer can provoke a message as often as it likes, so each format string is rate-limited. The log level
// `info` lifts the limit.
constexpr std::uint32_t lines_per_minute = 100;

struct Allowance {
    std::atomic<const char*> format;
    std::atomic<std::int64_t> since;  // In seconds.
    std::atomic<std::uint32_t> used;
};
std::array<Allowance, 256> allowances;

// Counts this line, and returns how many of its kind the current minute has had.
std::uint32_t count_line(const char* format) {
    Allowance* found = &allowances.back();
    for (Allowance& allowance : allowances) {
        const char* holder = nullptr;
        if (!allowance.format.compare_exchange_strong(holder, format) && holder != format) continue;
        found = &allowance;
        break;
    }
    const std::int64_t now = std::chrono::steady_clock::now().time_since_epoch() / std::chrono::seconds{1};
    if (found->used == 0 || now - found->since >= 60) {
        found->since = now;
        found->used = 0;
    }
    return ++found->used;
}

// Lines are written under the engine's lock, so a pipe that nobody reads would stop every connection.
constexpr std::chrono::seconds stderr_timeout{1};
std::atomic<std::uint64_t> lines_dropped;

bool has_room() {
    pollfd output{.fd = STDERR_FILENO, .events = POLLOUT};
    timespec left = sys::to_timespec(lines_dropped == 0 ? stderr_timeout : Duration{});
    Result<long> ready;
    do {
        ready = sys::call(SYS_ppoll, &output, 1, &left, nullptr, 0);
    } while (ready == failure(std::errc::interrupted));
    return ready != 0;
}

}  // namespace

void set_level(Level level) { threshold.store(level, std::memory_order_relaxed); }

bool enabled(Level level) { return level <= threshold.load(std::memory_order_relaxed); }

std::string printable(std::string_view text) {
    std::string escaped;
    const auto code_at = [&](std::size_t at) { return at < text.size() ? std::uint8_t(text[at]) : 0; };
    // U+0080 to U+009F are controls too, and a terminal may obey them.
    const auto starts_c1 = [&](std::size_t at) { return code_at(at) == 0xc2 && code_at(at + 1) >> 5 == 4; };
    for (std::size_t at = 0; at < text.size(); ++at) {
        if (code_at(at) < 0x20 || code_at(at) == 0x7f || starts_c1(at) || starts_c1(at - 1)) {
            escaped += fmt::format("\\x{:02x}", code_at(at));
        } else {
            escaped += text[at];
        }
    }
    return escaped;
}

void write(Level level, fmt::string_view format, fmt::format_args args) {
    if (!enabled(level)) return;
    const std::uint32_t count = enabled(Level::info) ? 0 : count_line(format.data());
    if (count > lines_per_minute) return;
    if (!enabled(Level::info) && !has_room()) {
        ++lines_dropped;
        return;
    }
    std::string line;
    if (const std::uint64_t dropped = lines_dropped.exchange(0); dropped != 0)
        line = fmt::format("weft: {} lines were dropped while standard error was full\n", dropped);
    const char* end =
        count == lines_per_minute ? " (no more of these for a minute; log=info shows all)\n" : "\n";
    line += "weft: " + printable(fmt::vformat(format, args)) + end;
    (void)sys::call(SYS_write, STDERR_FILENO, line.data(), line.size());
}

}  // namespace weft::log
