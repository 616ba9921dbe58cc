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

// These also know "us" and "µs".
std::optional<std::chrono::microseconds> parse_fine_duration(std::string_view text);
std::string format_fine_duration(std::chrono::microseconds duration);

// Reads bits a second: "1Gbit", "2.5 Gbit/s" or "100Mbit". "Gbps" is refused, since to tc(8) it means bytes.
std::optional<std::uint64_t> parse_bit_rate(std::string_view text);
std::string format_bit_rate(std::uint64_t rate);

}  // namespace weft
