#include "core/settings/devices.hpp"

#include <infiniband/verbs.h>
#include <net/if.h>

#include <algorithm>
#include <array>

#include "core/settings/spelling.hpp"

namespace weft {
namespace {

// Both kinds of name become names of files in sysfs.
bool is_plain_name(std::string_view name, std::size_t room) {
    constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
    return !name.empty() && name.size() < room && name.front() != '.' &&
           name.find_first_not_of(letters) == std::string_view::npos;
}

// Takes the separator and what follows it off `text`.
std::optional<std::string_view> take_suffix(std::string_view& text, char separator) {
    const std::size_t at = text.find(separator);
    if (at == std::string_view::npos) return std::nullopt;
    const std::string_view suffix = text.substr(at + 1);
    text = text.substr(0, at);
    return suffix;
}

std::optional<DeviceSpec> parse_device(std::string_view text, ProtocolKind protocol) {
    const auto interface = take_suffix(text, '@');
    if (const auto word = take_suffix(text, ':')) {
        constexpr std::array kinds{ProtocolKind::automatic, ProtocolKind::iwarp, ProtocolKind::roce};
        const auto* named =
            std::ranges::find_if(kinds, [&](auto kind) { return same_word(*word, name_of(kind)); });
        if (named == kinds.end()) return std::nullopt;
        protocol = *named;
    }
    if (!is_plain_name(text, IBV_SYSFS_NAME_MAX) || (interface && !is_plain_name(*interface, IF_NAMESIZE)))
        return std::nullopt;
    return DeviceSpec{std::string{text}, protocol, std::string{interface.value_or("")}};
}

}  // namespace

std::optional<std::vector<DeviceSpec>> parse_devices(std::string_view text, ProtocolKind usual_protocol) {
    std::vector<DeviceSpec> devices;
    for (const std::string_view word : split(text, ", ")) {
        const auto device = parse_device(word, usual_protocol);
        if (!device || devices.size() == max_devices ||
            std::ranges::count(devices, device->name, &DeviceSpec::name) != 0)
            return std::nullopt;
        devices.push_back(*device);
    }
    if (devices.empty()) devices.push_back({"weft0", usual_protocol});
    return devices;
}

std::vector<DeviceSpec> devices_of(const Settings& settings) {
    std::vector<DeviceSpec> devices = parse_devices(settings.device, settings.protocol).value();
    for (DeviceSpec& each : devices)
        each.has_lid = each.protocol == ProtocolKind::automatic && !settings.strict;
    return devices;
}

ProtocolKind common_protocol(const Settings& settings) {
    const std::vector<DeviceSpec> devices = devices_of(settings);
    const ProtocolKind first = devices.front().protocol;
    return std::ranges::count(devices, first, &DeviceSpec::protocol) == std::ssize(devices)
               ? first
               : ProtocolKind::automatic;
}

}  // namespace weft
