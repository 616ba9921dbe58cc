// The log, which writes one-line messages to standard error.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <system_error>

namespace weft::log {

enum class Level : std::uint8_t { off, error, warn, info, debug };

void set_level(Level level);
bool enabled(Level level);

// Returns `text` with its control characters escaped, so that a terminal shows it and does not obey it.
std::string printable(std::string_view text);

// Writes "weft: <text>" in one system call, with control characters escaped. Keeps errno.
// Below `info`, lines that repeat too often or find standard error full for a second are dropped.
void write(Level level, fmt::string_view format, fmt::format_args args);

// fmt 9 has only the conversion, which fmt 12 deprecates.
fmt::string_view text_of(const auto& format) {
    if constexpr (requires { format.get(); }) {
        return format.get();
    } else {
        return format;
    }
}

template <typename... Args>
void error(fmt::format_string<Args...> format, Args&&... args) {
    write(Level::error, text_of(format), fmt::make_format_args(args...));
}

template <typename... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
    write(Level::warn, text_of(format), fmt::make_format_args(args...));
}

template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
    write(Level::info, text_of(format), fmt::make_format_args(args...));
}

template <typename... Args>
void debug(fmt::format_string<Args...> format, Args&&... args) {
    write(Level::debug, text_of(format), fmt::make_format_args(args...));
}

inline std::string describe(std::errc code) { return std::make_error_code(code).message(); }

}  // namespace weft::log
