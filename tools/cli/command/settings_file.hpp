// Reads settings from TOML: a --config file or a profile.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/settings/setting_variables.hpp"

namespace weft::command {

struct SettingsFile {
    Assignments assignments;  // Each is known to be valid.

    // The [about] table, with which a profile says where its figures come from.
    std::string description;
    std::vector<std::string> sources;
    std::map<std::string, std::string> unconfirmed;  // From a setting's key to what is in doubt.
};

// `name` stands for the file in messages.
Result<SettingsFile, std::string> parse_settings_file(std::string_view text, const std::string& name);

Result<SettingsFile, std::string> read_settings_file(const std::string& path);

}  // namespace weft::command
