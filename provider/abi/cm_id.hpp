// Reads librdmacm's private state of an rdma_cm id. Only --check uses it.
#pragma once

#include <cstdint>
#include <optional>

namespace weft::abi {

// Returns how many of the id's events rdma_destroy_id will find acknowledged. `user` is librdmacm's pointer
// for the id with this handle. Returns nothing if the structure there has an unknown layout.
std::optional<std::uint32_t> acknowledged_cm_events(std::uint64_t user, std::uint32_t handle);

}  // namespace weft::abi
