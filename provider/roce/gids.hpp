// The translation between a device's address vectors and IP paths.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>

#include "core/network/path.hpp"
#include "provider/engine/adapters.hpp"

namespace weft::provider::rocev2 {

Address address_of(const ibv_gid& gid);
ibv_mtu port_mtu(const Adapter& adapter);

// On failure, this logs what is wrong with the vector.
Result<Path> path_of_vector(const Adapter& adapter, const ibv_ah_attr& vector);
// A local address that the table lacks gets an index that libibverbs does not show.
Result<ib_uverbs_ah_attr> vector_of(Adapter& adapter, const Path& path, const HostNetwork& network);

// Returns the indexes of the interfaces that have a GID.
std::vector<std::uint32_t> interfaces_of(const Adapter& adapter);

}  // namespace weft::provider::rocev2
