// The port's GID table, and the translation between address vectors and IP paths.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>

#include <vector>

#include "core/base/result.hpp"
#include "core/network/path.hpp"

namespace weft::provider::rocev2 {

Address address_of(const ibv_gid& gid);

class Gids {
public:
    // Reads what `weft run` wrote for libibverbs, so that an index means the same to both.
    explicit Gids(std::optional<std::uint32_t> link_mtu);

    // Returns how many entries libibverbs sees. The last is a free one.
    [[nodiscard]] int published() const { return published_; }
    [[nodiscard]] ibv_mtu port_mtu() const { return port_mtu_; }

    // On failure, this logs what is wrong with the vector.
    [[nodiscard]] Result<Path> path_of(const ibv_ah_attr& vector) const;
    // A local address that the table lacks gets the next index, though libibverbs will not show it.
    Result<ib_uverbs_ah_attr> vector_of(const Path& path);

    // Returns the interface that has `local`, or with no address, all that have a GID.
    [[nodiscard]] std::vector<std::uint32_t> interfaces(const Address& local = {}) const;

private:
    struct Entry {
        Address address;
        std::uint32_t interface = 0;
    };

    std::vector<Entry> entries_;
    int published_ = 0;
    ibv_mtu port_mtu_ = IBV_MTU_1024;
};

}  // namespace weft::provider::rocev2
