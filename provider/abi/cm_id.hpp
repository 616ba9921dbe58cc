// What librdmacm keeps to itself about an rdma_cm id. Only --check looks.
#pragma once

#include <cstdint>
#include <optional>

namespace weft::abi {

// How many of the id's events rdma_destroy_id will find acknowledged. `user` is the pointer that librdmacm
// gave for the id with this handle. Nothing if what it points to is not laid out as we know it.
std::optional<std::uint32_t> acknowledged_cm_events(std::uint64_t user, std::uint32_t handle);

}  // namespace weft::abi
