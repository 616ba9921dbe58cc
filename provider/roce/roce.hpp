// RoCEv2 as a protocol of the device.
#pragma once

#include "provider/engine/protocol.hpp"
#include "provider/engine/shard.hpp"

namespace weft::provider::rocev2 {

// `guid` is in network order.
std::unique_ptr<Protocol> make_protocol(const Settings& settings, Shard& shard, std::uint64_t guid);

}  // namespace weft::provider::rocev2
