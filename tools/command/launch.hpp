// The environment under which a program finds weft's device, and starting a program in it.
#pragma once

#include <string>
#include <system_error>
#include <vector>

#include "tools/command/configuration.hpp"

namespace weft::command {

// The variables to set on top of `environment`. Writes the sysfs tree that they point to.
Result<Environment, std::string> launch_variables(const Configuration& configuration,
                                                  const Environment& environment);

// Replaces this process, searching PATH. Returns only if that fails.
std::errc execute(std::vector<std::string> command, const Environment& variables);

}  // namespace weft::command
