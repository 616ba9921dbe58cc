// Makes the transport that the settings name.
#pragma once

#include "core/settings/settings.hpp"
#include "transport/transport.hpp"

namespace weft::transport {

Traits traits_of(const Settings& settings);
// Logs the reason for a failure. `settings` outlives the transport.
Result<std::unique_ptr<Transport>> open(const Settings& settings);

}  // namespace weft::transport
