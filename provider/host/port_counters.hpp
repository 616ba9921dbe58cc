// A port's counters. They lie in a file of the private directory, so that they sum all of a user's processes
// on the host, and outlast each of them.
#pragma once

#include <filesystem>

#include "core/queues/counters.hpp"

namespace weft::host {

class PortCounters {
public:
    // If the file cannot be had, nothing is counted.
    static PortCounters open(const std::filesystem::path& directory, std::string_view device);
    static PortTally sum(const std::filesystem::path& directory, std::string_view device);

    // Each `user` counts in a cache line that it seldom shares. The result may be null.
    [[nodiscard]] PortTally* part_for(unsigned user) const {
        return parts_ != nullptr ? &(*parts_)[user % parts_->size()] : nullptr;
    }

private:
    using Parts = std::array<PortTally, 64>;

    Parts* parts_ = nullptr;  // The mapping is never released.
};

}  // namespace weft::host
