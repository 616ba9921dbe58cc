// Creates the iWARP implementation of `Protocol`.
#pragma once

#include "provider/engine/protocol.hpp"
#include "provider/engine/worker.hpp"

namespace weft::provider::iwarp {

std::unique_ptr<Protocol> make_protocol(const Settings& settings, Worker& worker);

}  // namespace weft::provider::iwarp
