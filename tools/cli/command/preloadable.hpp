// Recognises the programs into which the dynamic linker will not preload the shim.
#pragma once

#include <optional>
#include <string>

namespace weft::command {

// Returns why `command`, looked up as execvp would, will not see the device, and what to do about it.
std::optional<std::string> why_not_preloadable(const std::string& command);

}  // namespace weft::command
