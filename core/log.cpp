#include "core/log.hpp"

#include <atomic>

#include "core/system.hpp"

namespace weft::log {
namespace {

std::atomic<Level> threshold{Level::warn};

}  // namespace

void set_level(Level level) { threshold.store(level, std::memory_order_relaxed); }

bool enabled(Level level) { return level <= threshold.load(std::memory_order_relaxed); }

void write(Level level, fmt::string_view format, fmt::format_args args) {
    if (!enabled(level)) return;
    std::string line = "weft: ";
    for (const char letter : fmt::vformat(format, args)) {
        const auto code = static_cast<unsigned char>(letter);
        if (code < 0x20 || code == 0x7f) {
            line += fmt::format("\\x{:02x}", code);
        } else {
            line += letter;
        }
    }
    line += '\n';
    (void)sys::call(SYS_write, STDERR_FILENO, line.data(), line.size());
}

}  // namespace weft::log
