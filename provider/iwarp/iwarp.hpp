// iWARP as the provider's protocol.
#pragma once

#include "provider/engine/protocol.hpp"
#include "provider/engine/shard.hpp"

namespace weft::provider::iwarp {

std::unique_ptr<Protocol> make_protocol(const Settings& settings, Shard& shard);

}  // namespace weft::provider::iwarp
