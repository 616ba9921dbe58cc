// Numbers, sizes and durations as text. What `format_*` writes, `parse_*` reads back exactly.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace weft {

// Reads "4096", "4_096" or "0x1000".
std::optional<std::uint64_t> parse_number(std::string_view text);

// Reads a number of bytes, or "128GiB" or "1.5 MiB". As in dd(1), G means GiB, and GB means 10^9.
std::optional<std::uint64_t> parse_size(std::string_view text);
std::string format_size(std::uint64_t bytes);

// Reads "250ms", "1.5s", "2min" or "1h". A bare number could mean any of them, and is refused.
std::optional<std::chrono::milliseconds> parse_duration(std::string_view text);
std::string format_duration(std::chrono::milliseconds duration);

}  // namespace weft
