// The environment under which a program finds weft's device, and starting a program in it.
#pragma once

#include <string>
#include <system_error>
#include <vector>

#include "tools/cli/command/configuration.hpp"

namespace weft::command {

// Returns the variables to set on top of `environment`. Writes the sysfs tree that they point to.
Result<Environment, std::string> launch_variables(const Configuration& configuration,
                                                  const Environment& environment);

struct Launch {
    Settings settings;
    Environment variables;
};

// Prepares the settings, the trace file and the variables for a user's program. On failure it has said why,
// and returns the exit status.
Result<Launch, int> prepare_launch(const SettingOptions& options);
// Does the first two alone.
Result<Configuration, int> prepare_settings(const SettingOptions& options);

// Replaces this process, searching PATH. Returns only if that fails.
std::errc execute(std::vector<std::string> command, const Environment& variables);
// On failure this one says why, and returns the exit status.
int become(const std::vector<std::string>& command, const Environment& variables);

}  // namespace weft::command
