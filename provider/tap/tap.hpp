// Puts tracing and fault injection around the transport and the verbs, if the settings ask for them.
//
//     protocol -> faults -> trace -> transport
//
// So a trace shows what really left. When both are off, nothing stands in between.
#pragma once

#include "provider/engine/shard.hpp"

namespace weft::provider::tap {

// Once, before the device is used.
void install(const Settings& settings, Shard& shard);

std::unique_ptr<transport::Transport> wrap(std::unique_ptr<transport::Transport> transport);

}  // namespace weft::provider::tap
