// Finds a profile, built in or in a user's file, and the profiles that it builds on.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "tools/cli/command/settings_file.hpp"

namespace weft::command {

struct BuiltInProfile {
    std::string_view name;
    std::string_view toml;
};

// The files of tools/cli/profiles, compiled in.
std::span<const BuiltInProfile> built_in_profiles();
Result<BuiltInProfile, std::string> find_built_in_profile(const std::string& name);

// Returns a built-in name as it is, and a file's name made absolute, so that it holds in any directory.
std::string locate_profile(const std::string& name, const std::string& relative_to = ".");

// Reads a settings file, and locates the profile that it names relative to it.
Result<SettingsFile, std::string> load_file(const std::string& path);

// A profile that sets `profile` builds on that one, whose assignments come first in the result.
Result<SettingsFile, std::string> load_profile(const std::string& located_name);

}  // namespace weft::command
