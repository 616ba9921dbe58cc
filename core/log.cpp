#include "core/log.hpp"

#include <atomic>

#include "core/system.hpp"

namespace weft::log {
namespace {

std::atomic<Level> threshold{Level::warn};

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
    const std::string line = "weft: " + printable(fmt::vformat(format, args)) + '\n';
    (void)sys::call(SYS_write, STDERR_FILENO, line.data(), line.size());
}

}  // namespace weft::log
