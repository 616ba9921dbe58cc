#include "core/settings/quantity.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>
#include <span>

#include "core/settings/spelling.hpp"

namespace weft {
namespace {

struct Unit {
    std::string_view name;
    std::uint64_t factor;
};

// A value is written in the first unit that divides it, so those after factor 1 are only read.
// clang-format off
constexpr auto size_units = std::to_array<Unit>({
    {"PiB", 1ULL << 50}, {"TiB", 1ULL << 40}, {"GiB", 1 << 30}, {"MiB", 1 << 20}, {"KiB", 1 << 10}, {"", 1},
    {"P", 1ULL << 50}, {"T", 1ULL << 40}, {"G", 1 << 30}, {"M", 1 << 20}, {"K", 1 << 10}, {"B", 1},
    {"PB", 1'000'000'000'000'000}, {"TB", 1'000'000'000'000}, {"GB", 1'000'000'000}, {"MB", 1'000'000},
    {"KB", 1'000}});
// clang-format on
constexpr auto time_units = std::to_array<Unit>({{"h", 3'600'000}, {"min", 60'000}, {"s", 1'000}, {"ms", 1}});
constexpr auto fine_time_units =
    std::to_array<Unit>({{"s", 1'000'000}, {"ms", 1'000}, {"us", 1}, {"µs", 1}, {"μs", 1}});
constexpr auto rate_units =
    std::to_array<Unit>({{"Gbit", 1'000'000'000}, {"Mbit", 1'000'000}, {"kbit", 1'000}, {"bit", 1}});

std::optional<std::uint64_t> parse_digits(std::string_view text, int base) {
    if (text.starts_with('_') || text.ends_with('_')) return std::nullopt;
    std::string digits{text};
    std::erase(digits, '_');
    std::uint64_t value = 0;
    const char* end = digits.data() + digits.size();
    const auto [stop, error] = std::from_chars(digits.data(), end, value, base);
    if (error != std::errc{} || stop != end) return std::nullopt;
    return value;
}

// Returns `decimal` times `factor`, if that is a whole number that fits.
std::optional<std::uint64_t> scale(std::string_view decimal, std::uint64_t factor) {
    std::string digits{decimal};
    std::uint64_t divisor = 1;
    if (const std::size_t point = digits.find('.'); point != std::string::npos) {
        digits.erase(point, 1);
        for (std::size_t digit_at = point; digit_at < digits.size(); ++digit_at) {
            if (digits[digit_at] == '_' || __builtin_mul_overflow(divisor, 10, &divisor)) return std::nullopt;
        }
    }
    const std::uint64_t common = std::gcd(factor, divisor);
    const auto number = parse_digits(digits, 10);
    if (!number || *number % (divisor / common) != 0) return std::nullopt;
    std::uint64_t product = 0;
    if (__builtin_mul_overflow(*number / (divisor / common), factor / common, &product)) return std::nullopt;
    return product;
}

std::optional<std::uint64_t> parse_with_unit(std::string_view text, std::span<const Unit> units) {
    const std::size_t length = std::min(text.find_first_not_of("0123456789._"), text.size());
    for (const Unit& unit : units) {
        if (same_word(trim(text.substr(length)), unit.name))
            return scale(text.substr(0, length), unit.factor);
    }
    return std::nullopt;
}

std::string format_with_unit(std::uint64_t value, std::span<const Unit> units) {
    const auto unit = std::ranges::find_if(
        units, [&](const Unit& each) { return value == 0 ? each.factor == 1 : value % each.factor == 0; });
    return fmt::format("{}{}", value / unit->factor, unit->name);
}

}  // namespace

std::optional<std::uint64_t> parse_number(std::string_view text) {
    if (same_word(text.substr(0, 2), "0x")) return parse_digits(text.substr(2), 16);
    return parse_digits(text, 10);
}

std::optional<std::uint64_t> parse_size(std::string_view text) {
    if (const auto bytes = parse_number(text)) return bytes;
    // "1.000" is one to some people and a thousand to others.
    if (text.find_first_not_of("0123456789.") == std::string_view::npos) return std::nullopt;
    return parse_with_unit(text, size_units);
}

std::string format_size(std::uint64_t bytes) { return format_with_unit(bytes, size_units); }

std::optional<std::chrono::milliseconds> parse_duration(std::string_view text) {
    const auto count = parse_with_unit(text, time_units);
    if (!count || *count > static_cast<std::uint64_t>(std::chrono::milliseconds::max().count())) return {};
    return std::chrono::milliseconds{*count};
}

std::string format_duration(std::chrono::milliseconds duration) {
    return format_with_unit(static_cast<std::uint64_t>(duration.count()), time_units);
}

std::optional<std::chrono::microseconds> parse_fine_duration(std::string_view text) {
    const auto count = parse_with_unit(text, fine_time_units);
    if (!count || *count > static_cast<std::uint64_t>(std::chrono::microseconds::max().count())) return {};
    return std::chrono::microseconds{*count};
}

std::string format_fine_duration(std::chrono::microseconds duration) {
    return format_with_unit(static_cast<std::uint64_t>(duration.count()), fine_time_units);
}

std::optional<std::uint64_t> parse_bit_rate(std::string_view text) {
    if (text.ends_with("/s")) text.remove_suffix(2);
    return parse_with_unit(text, rate_units);
}

std::string format_bit_rate(std::uint64_t rate) { return format_with_unit(rate, rate_units); }

}  // namespace weft
