// Gets a trace's file ready for the programs that are about to run.
#pragma once

#include "tools/command/configuration.hpp"

namespace weft::command {

// Empties the file, and makes its name hold in any working directory. Does nothing if tracing is off.
Result<void, std::string> prepare_trace(Configuration& configuration, const Environment& environment);

}  // namespace weft::command
