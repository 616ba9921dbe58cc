#include "core/settings/setting_kinds.hpp"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <charconv>

#include "core/settings/quantity.hpp"
#include "core/settings/spelling.hpp"

namespace weft::kind {
namespace {

constexpr std::uint64_t smallest_page = 4096;
constexpr std::uint64_t largest_page = 1ULL << 31;
constexpr std::chrono::microseconds longest_link_time = std::chrono::seconds{1};
constexpr std::uint64_t lowest_rate = 1'000'000;

struct RtrType {
    std::string_view name;
    bool RtrSet::* member;
};

constexpr auto rtr_types =
    std::to_array<RtrType>({{"send", &RtrSet::send}, {"write", &RtrSet::write}, {"read", &RtrSet::read}});

template <typename T>
std::optional<T> within(std::optional<T> value, T least, T most) {
    return value && *value >= least && *value <= most ? value : std::nullopt;
}

std::optional<std::uint64_t> parse_page_size(std::string_view text) {
    const auto size = within(parse_size(trim(text)), smallest_page, largest_page);
    return size && std::has_single_bit(*size) ? size : std::nullopt;
}

}  // namespace

std::optional<bool> Switch::parse(std::string_view text) {
    for (const std::string_view word : {"true", "on", "yes", "1"}) {
        if (same_word(text, word)) return true;
    }
    for (const std::string_view word : {"false", "off", "no", "0"}) {
        if (same_word(text, word)) return false;
    }
    return std::nullopt;
}

std::string Switch::show(bool value) { return value ? "true" : "false"; }

std::string Switch::accepts() { return "true or false"; }

std::optional<Number::Value> Number::parse(std::string_view text) const {
    return within(parse_number(text), least, most);
}

std::string Number::show(Value value) { return std::to_string(value); }

std::string Number::accepts() const { return fmt::format("{} to {}", least, most); }

std::optional<Size::Value> Size::parse(std::string_view text) const {
    if (zero_is_auto && (same_word(text, "auto") || text == "0")) return 0;
    return within(same_word(text, "unlimited") ? unlimited : parse_size(text), least, most);
}

std::string Size::show(Value value) const {
    if (zero_is_auto && value == 0) return "auto";
    return value == unlimited ? "unlimited" : format_size(value);
}

std::string Size::accepts() const {
    if (most == unlimited) return fmt::format("a size from {}, such as 128GiB, or unlimited", show(least));
    return fmt::format("a size from {} to {}{}", show(least), show(most), zero_is_auto ? ", or auto" : "");
}

std::optional<Time::Value> Time::parse(std::string_view text) const {
    return within(parse_duration(text), least, most);
}

std::string Time::show(Value value) { return format_duration(value); }

std::string Time::accepts() const {
    return fmt::format("a time with its unit, from {} to {}", show(least), show(most));
}

std::optional<LinkTime::Value> LinkTime::parse(std::string_view text) const {
    const auto time = text == "0" ? Value{} : parse_fine_duration(text);
    return time == Value{} ? time : within(time, least, longest_link_time);
}

std::string LinkTime::show(Value value) { return format_fine_duration(value); }

std::string LinkTime::accepts() const {
    return fmt::format("a time with its unit, from {} to {}, or 0", show(least), show(longest_link_time));
}

std::optional<BitRate::Value> BitRate::parse(std::string_view text) {
    return same_word(text, "unlimited") ? unlimited : within(parse_bit_rate(text), lowest_rate, unlimited);
}

std::string BitRate::show(Value value) { return value == unlimited ? "unlimited" : format_bit_rate(value); }

std::string BitRate::accepts() {
    return fmt::format("a rate from {}, such as 2.5Gbit, or unlimited", show(lowest_rate));
}

std::optional<Choice::Value> Choice::parse(std::string_view text) const {
    for (const Option& option : options_) {
        if (same_word(text, option.name)) return option.value;
    }
    return std::nullopt;
}

std::string Choice::show(Value value) const {
    for (const Option& option : options_) {
        if (option.value == value) return std::string{option.name};
    }
    return std::to_string(value);
}

std::string Choice::accepts() const { return join(words(), ", ", " or "); }

std::vector<std::string> Choice::words() const {
    std::vector<std::string> names;
    names.reserve(options_.size());
    for (const Option& option : options_) names.emplace_back(option.name);
    return names;
}

std::optional<std::string> Text::parse(std::string_view text) const {
    if (log::printable(text) != text) return std::nullopt;
    if (!text.empty() && is_valid != nullptr && !is_valid(text)) return std::nullopt;
    return std::string{text};
}

std::optional<RtrSet> RtrTypes::parse(std::string_view text) {
    RtrSet set;
    if (same_word(text, "none")) return set;
    for (const std::string_view word : split(text, ", ")) {
        bool known = false;
        for (const RtrType& type : rtr_types) {
            if (same_word(word, type.name)) known = set.*type.member = true;
        }
        if (!known) return std::nullopt;
    }
    return set.any() ? std::optional{set} : std::nullopt;
}

std::string RtrTypes::show(RtrSet value) {
    std::vector<std::string> names;
    for (const RtrType& type : rtr_types) {
        if (value.*type.member) names.emplace_back(type.name);
    }
    return names.empty() ? "none" : join(names, ",");
}

std::string RtrTypes::accepts() { return "none, or a list of send, write and read"; }

std::vector<std::string> RtrTypes::words() { return {"none", "send", "write", "read"}; }

std::optional<PageSizes::Value> PageSizes::parse(std::string_view text) {
    Value mask = 0;
    for (const std::string_view range : split(text, ",")) {
        const std::size_t dash = range.find('-');
        const auto first = parse_page_size(range.substr(0, dash));
        const auto last = dash == std::string_view::npos ? first : parse_page_size(range.substr(dash + 1));
        if (!first || !last || *first > *last) return std::nullopt;
        mask |= 2 * *last - *first;
    }
    return mask != 0 ? std::optional{mask} : std::nullopt;
}

std::string PageSizes::show(Value value) {
    std::vector<std::string> ranges;
    while (value != 0) {
        const int low = std::countr_zero(value);
        const Value first = Value{1} << low;
        const Value last = first << (std::countr_one(value >> low) - 1);
        ranges.push_back(format_size(first) + (last == first ? "" : "-" + format_size(last)));
        value -= 2 * last - first;
    }
    return join(ranges, ",");
}

std::string PageSizes::accepts() {
    return fmt::format("a list of powers of two, or ranges of them, within {}-{}", format_size(smallest_page),
                       format_size(largest_page));
}

std::optional<Occasions> When::parse(std::string_view text) {
    if (same_word(text, "never")) return Occasions{};
    if (text.ends_with('%')) {
        const std::string_view digits = trim(text.substr(0, text.size() - 1));
        double percent = 0;
        const auto [end, error] = std::from_chars(digits.begin(), digits.end(), percent);
        const bool valid = error == std::errc{} && end == digits.end() && percent >= 0 && percent <= 100;
        return valid ? std::optional{Occasions{.percent = percent}} : std::nullopt;
    }
    const std::size_t dash = text.find('-');
    const auto first = parse_number(trim(text.substr(0, dash)));
    auto last = first;
    if (dash != std::string_view::npos)
        last = dash + 1 == text.size() ? unlimited : parse_number(trim(text.substr(dash + 1)));
    if (!first || !last || *first == 0 || *first > *last) return std::nullopt;
    return Occasions{*first, *last};
}

std::string When::show(Occasions value) {
    if (!value.any()) return "never";
    if (value.first == 0) return fmt::format("{}%", value.percent);
    if (value.last == value.first) return std::to_string(value.first);
    return fmt::format("{}-{}", value.first, value.last == unlimited ? "" : std::to_string(value.last));
}

std::string When::accepts() {
    return "never, a number from 1, a range such as 5-8 or 5-, or a chance such as 1%";
}

}  // namespace weft::kind
