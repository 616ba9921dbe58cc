// Helpers that refuse a call: they log one line that says why, and return an errno.
#pragma once

#include <fmt/core.h>

#include "core/base/log.hpp"
#include "core/base/result.hpp"
#include "core/settings/settings.hpp"

namespace weft {

template <typename... Args>
auto refuse(std::errc code, fmt::format_string<Args...> format, Args&&... args) {
    log::warn(format, std::forward<Args>(args)...);
    return failure(code);
}

// Refuses at the `info` level what correct programs provoke, such as posting until a queue is full.
template <typename... Args>
auto refuse_quietly(std::errc code, fmt::format_string<Args...> format, Args&&... args) {
    log::info(format, std::forward<Args>(args)...);
    return failure(code);
}

// Returns " under profile NAME", or nothing.
inline std::string under_profile(const Settings& settings) {
    return settings.profile.empty() ? "" : " under profile " + settings.profile;
}

inline Result<> check_limit(const Settings& settings, const char* name, std::uint64_t limit,
                            std::uint64_t requested, std::errc code = std::errc::invalid_argument,
                            log::Level level = log::Level::warn) {
    if (requested <= limit) return {};
    const std::string profile = under_profile(settings);
    log::write(level, "{} is {}{}; {} were requested",
               fmt::make_format_args(name, limit, profile, requested));
    return failure(code);
}

}  // namespace weft
