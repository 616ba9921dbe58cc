#include "core/log.hpp"

#include <array>
#include <atomic>
#include <chrono>

#include "core/system.hpp"

namespace weft::log {
namespace {

std::atomic<Level> threshold{Level::warn};

// A peer can provoke a message as often as it likes, so each one has an allowance. Whoever asks for `info`
// gets everything.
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

}  // namespace

void set_level(Level level) { threshold.store(level, std::memory_order_relaxed); }

bool enabled(Level level) { return level <= threshold.load(std::memory_order_relaxed); }

std::string printable(std::string_view text) {
    std::string escaped;
    for (const char letter : text) {
        const auto code = static_cast<unsigned char>(letter);
        if (code < 0x20 || code == 0x7f) {
            escaped += fmt::format("\\x{:02x}", code);
        } else {
            escaped += letter;
        }
    }
    return escaped;
}

void write(Level level, fmt::string_view format, fmt::format_args args) {
    if (!enabled(level)) return;
    const std::uint32_t count = enabled(Level::info) ? 0 : count_line(format.data());
    if (count > lines_per_minute) return;
    const char* end =
        count == lines_per_minute ? " (no more of these for a minute; log=info shows all)\n" : "\n";
    const std::string line = "weft: " + printable(fmt::vformat(format, args)) + end;
    (void)sys::call(SYS_write, STDERR_FILENO, line.data(), line.size());
}

}  // namespace weft::log
