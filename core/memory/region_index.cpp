#include "core/memory/region_index.hpp"

#include <utility>

namespace weft {

Region& RegionIndex::insert(std::uint32_t index, std::unique_ptr<Region> region) {
    if (2 * (count_ + 1) > slots_.size()) {
        for (Slot& old : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
            if (old.region) slots_[position_of(old.index)] = std::move(old);
        }
    }
    ++count_;
    return *(slots_[position_of(index)] = {index, std::move(region)}).region;
}

void RegionIndex::erase(std::uint32_t index) {
    --count_;
    std::size_t gap = position_of(index);
    slots_[gap] = {};
    // A search stops at a free slot, so whatever was stored beyond the gap moves back into it.
    for (std::size_t at = home_of(gap + 1); slots_[at].region; at = home_of(at + 1)) {
        const std::size_t displacement = home_of(at - slots_[at].index);
        if (displacement >= home_of(at - gap)) slots_[std::exchange(gap, at)] = std::move(slots_[at]);
    }
}

}  // namespace weft
