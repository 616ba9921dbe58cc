// Regions by the index in their keys: a hash table with linear probing. Unlike a standard one, it can fetch a
// slot ahead of need, which keeps registration as quick among a million regions as among none.
#pragma once

#include <memory>
#include <vector>

#include "core/memory/region.hpp"

namespace weft {

class RegionIndex {
public:
    [[nodiscard]] Region* find(std::uint32_t index) const { return slots_[position_of(index)].region.get(); }
    // The index must be free.
    Region& insert(std::uint32_t index, std::unique_ptr<Region> region);
    // The index must be in use.
    void erase(std::uint32_t index);
    void prefetch(std::uint32_t index) const { __builtin_prefetch(&slots_[home_of(index)]); }

private:
    struct Slot {
        std::uint32_t index = 0;
        std::unique_ptr<Region> region;  // It is null in a free slot. At least half are free.
    };

    // Indexes are drawn at random, so they need no hashing.
    [[nodiscard]] std::size_t home_of(std::size_t index) const { return index & (slots_.size() - 1); }

    // Returns the position of the index, or of the free slot that it would take.
    [[nodiscard]] std::size_t position_of(std::uint32_t index) const {
        std::size_t at = home_of(index);
        while (slots_[at].region && slots_[at].index != index) at = home_of(at + 1);
        return at;
    }

    std::vector<Slot> slots_ = std::vector<Slot>(16);
    std::size_t count_ = 0;
};

}  // namespace weft
