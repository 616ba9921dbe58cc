// Settings as environment variables, which is how they reach the provider.
//
// `weft run` turns each flag into its WEFT_A_B variable. What it read from the profile and the file goes into
// WEFT_FROM_FILES instead, which ranks below those. So the order of precedence still holds when a user sets a
// variable after `weft env`, or gives an inner `weft run` another profile, and the provider reads no TOML.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/settings/setting_table.hpp"

namespace weft {

using Environment = std::map<std::string, std::string, std::less<>>;

inline constexpr const char* profile_variable = "WEFT_PROFILE";
inline constexpr const char* config_variable = "WEFT_CONFIG";
inline constexpr const char* files_variable = "WEFT_FROM_FILES";
// These three are no settings. `weft cluster` sets the first two, and --require-traffic the last.
inline constexpr const char* rank_variable = "WEFT_RANK";
inline constexpr const char* nodes_variable = "WEFT_NODES";
inline constexpr const char* ledger_variable = "WEFT_LEDGER";

struct Assignment {
    const Setting* setting;
    std::string text;
    std::string origin;  // Messages name this: a flag, a variable, or a file and line.
};

using Assignments = std::vector<Assignment>;

Environment current_environment();
// A program may clear its environment. Then weft's variables are taken from `saved`, which the shim made when
// the process began: each entry ends with a null, and an empty one ends the list.
Environment current_or_saved_environment(const char* saved);
// The result is empty if the variable is not set.
std::string value_of(const Environment& environment, std::string_view name);

// Returns the WEFT_A_B variables that are not empty. One that looks like a misspelt setting is an error.
Result<Assignments, std::string> assignments_in(const Environment& environment);
// Returns the variables that begin with WEFT_ and mean nothing to weft.
std::vector<std::string> unknown_variables(const Environment& environment);

// Applies the assignments to the defaults. Later ones win.
Result<Settings, std::string> settings_from(const Assignments& assignments);
Result<Settings, std::string> settings_from(const Environment& environment);

// The value of WEFT_FROM_FILES, for a process whose WEFT_PROFILE and WEFT_CONFIG are as in `environment`.
std::string pack_file_settings(const Assignments& assignments, const Environment& environment);

}  // namespace weft
