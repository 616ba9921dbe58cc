#include "core/settings/change.hpp"

#include <fmt/core.h>

#include "core/settings/quantity.hpp"
#include "core/settings/spelling.hpp"

namespace weft {
namespace {

Result<Change, std::string> parse_cut(std::string_view victim) {
    constexpr std::uint64_t largest_qp_number = 0xff'ffff;
    if (const auto number = parse_number(victim); number && *number <= largest_qp_number)
        return Change{.kind = Change::Kind::cut, .qp = static_cast<std::uint32_t>(*number)};
    std::optional<Address> peer = Address::parse(victim);
    const std::size_t colon = victim.rfind(':');
    if (const auto port = parse_number(victim.substr(colon + 1)); !peer && port && *port <= UINT16_MAX) {
        const auto host = split(victim.substr(0, colon), "[]");
        if (host.size() == 1) peer = Address::parse(host.front(), static_cast<std::uint16_t>(*port));
    }
    if (peer) return Change{.kind = Change::Kind::cut, .peer = peer};
    return failure(
        fmt::format("cut takes a QP's number or a peer's address, not '{}'; `weft stat` lists both", victim));
}

Result<Change, std::string> parse_assignments(std::span<const std::string_view> words) {
    Change change{.kind = Change::Kind::set};
    for (const std::string_view word : words) {
        const std::size_t equals = word.find('=');
        if (equals == std::string_view::npos)
            return failure(fmt::format("set takes KEY=VALUE, not '{}'", word));
        const auto setting = find_setting(trim(word.substr(0, equals)));
        if (!setting) return failure(setting.error());
        const std::string_view key = (*setting)->key;
        if (!key.starts_with("fault.") && !key.starts_with("link."))
            return failure(
                fmt::format("{} is fixed when a program starts; only fault.* and link.* can change", key));
        Settings trial;
        WEFT_TRY((*setting)->assign(trial, word.substr(equals + 1)));
        change.assignments.push_back({*setting, std::string{word.substr(equals + 1)}, "set"});
    }
    return change;
}

}  // namespace

Result<Change, std::string> Change::parse(std::string_view text) {
    const std::vector<std::string_view> words = split(text, "\t");
    const std::string_view verb = words.size() >= 2 ? words[0] : "";
    if (verb == "set") return parse_assignments(std::span{words}.subspan(1));
    if (verb == "cut" && words.size() == 2) return parse_cut(words[1]);
    if (verb == "port" && words.size() <= 3 && (words[1] == "down" || words[1] == "up")) {
        return Change{.kind = words[1] == "up" ? Kind::port_up : Kind::port_down,
                      .device = words.size() == 3 ? std::string{words[2]} : ""};
    }
    return failure(
        fmt::format("'{}' is no change: there are `port down [DEVICE]`, `port up [DEVICE]`, `cut QP|PEER` "
                    "and `set KEY=VALUE...`",
                    join(std::vector<std::string>{words.begin(), words.end()}, " ")));
}

}  // namespace weft
