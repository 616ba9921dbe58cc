// The addresses of this host that a RoCE port offers as its GIDs.
#pragma once

#include <vector>

#include "core/network/address.hpp"
#include "core/settings/settings.hpp"

namespace weft {

struct Gid {
    Address address;
    std::string interface;  // It is empty for a port that the kernel does not know.
};

// Programs mostly take GID 0, so IPv4 comes first, and within each version what other hosts can reach.
std::vector<Gid> gid_table(const Settings& settings);

}  // namespace weft
