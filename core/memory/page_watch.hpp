// Watches a region's pages, so that it is recorded when the program unmaps or protects them.
#pragma once

#include <vector>

#include "core/base/bytes.hpp"

namespace weft {

// Every call needs the engine's lock.
class PageWatch {
public:
    PageWatch() = default;
    PageWatch(PageWatch&& other) noexcept { swap(other); }
    PageWatch& operator=(PageWatch&& other) noexcept {
        swap(other);
        return *this;
    }
    ~PageWatch() { clear(); }

    // Returns false if there is no memory for the record.
    [[nodiscard]] bool add(MutableBytes range);
    void clear();
    void swap(PageWatch& other) noexcept;

    // Returns whether these bytes still lie in the pages that were added, and those allow the access. If so,
    // a thread that would take the pages away waits until `end_accesses`.
    [[nodiscard]] bool begin_access(MutableBytes span, bool for_writing) const;
    static void end_accesses(unsigned accessor = 0);
    // Threads that access memory at the same time need different numbers, each below `max_accessors`.
    static constexpr unsigned max_accessors = 17;
    static inline unsigned (*own_accessor)() = [] { return 0U; };

private:
    MutableBytes first_;  // It is kept apart, so that an ordinary region allocates nothing.
    std::vector<MutableBytes> others_;
    std::uint64_t since_ = 0;
};

}  // namespace weft
