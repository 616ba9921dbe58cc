// The mistakes that `weft run --check` reports.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace weft {

enum class Finding : std::uint8_t {
    unsignaled,
    cq_too_small,
    no_receive,
    buffer_changed,
    deregistered,
    unmapped,
    truncated_iova,
    invalidated,
    unacknowledged,
    leak,
};

inline constexpr auto finding_names = std::to_array<std::string_view>(
    {"unsignaled", "cq-too-small", "no-receive", "buffer-changed", "deregistered", "unmapped",
     "truncated-iova", "invalidated", "unacknowledged", "leak"});
static_assert(finding_names.size() == static_cast<std::size_t>(Finding::leak) + 1);

inline std::optional<Finding> finding_named(std::string_view name) {
    const auto* found = std::ranges::find(finding_names, name);
    if (found == finding_names.end()) return std::nullopt;
    return static_cast<Finding>(found - finding_names.begin());
}

}  // namespace weft
