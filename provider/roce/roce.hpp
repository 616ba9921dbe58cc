// Creates the RoCEv2 implementation of `Protocol`.
#pragma once

#include "provider/engine/protocol.hpp"
#include "provider/engine/worker.hpp"

namespace weft::provider::rocev2 {

// `guid` is in network order.
std::unique_ptr<Protocol> make_protocol(const Settings& settings, const transport::Traits& traits,
                                        Worker& worker, std::uint64_t guid);

}  // namespace weft::provider::rocev2
