// Loads weft's other libraries into the process that needs them, whatever it has done to its environment.
#pragma once

#include <string_view>

#include "provider/shim/interface.hpp"

namespace weft::shim {

// These two give weft's variables as they were when the process began.
const char* saved_environment();
std::string_view saved_variable(std::string_view name);

// Does nothing unless libibverbs is there. Loaded this early, the provider gets its devices even if they have
// the names of another driver's.
void load_provider();
// The result is null if the module cannot be had.
const Host* host_module();

}  // namespace weft::shim
