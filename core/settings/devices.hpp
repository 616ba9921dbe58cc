// The devices that the setting `device` names.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/settings/settings.hpp"

namespace weft {

inline constexpr std::size_t max_devices = 32;

struct DeviceSpec {
    std::string name;
    ProtocolKind protocol{};
    std::string interface;  // If it is empty, the device has all of the host's addresses.
    bool has_lid = false;
};

// Reads a list of NAME[:PROTOCOL][@INTERFACE].
std::optional<std::vector<DeviceSpec>> parse_devices(std::string_view text, ProtocolKind usual_protocol);

// The result is never empty.
std::vector<DeviceSpec> devices_of(const Settings& settings);

// Returns `automatic` if the devices differ.
ProtocolKind common_protocol(const Settings& settings);

}  // namespace weft
