// Keeps glibc's heaps from shrinking over pages that are still registered.
//
// A freed block's pages stay mapped, and a registration cache goes on using them. They go when malloc trims
// the top of their heap, which any later call may do unseen. But it cannot trim past a block that is in use.
// So of the freed blocks in registered pages, the highest of each heap is kept from malloc until those pages
// are deregistered. The others are used again as ever.
#pragma once

#include "core/memory/registered_pages.hpp"

namespace weft::shim {

// What glibc's malloc writes in the word before a block.
class Block {
public:
    explicit Block(void* data) : data_(address_of(data)), word_(static_cast<const std::size_t*>(data)[-1]) {}

    // The range takes in the header, and the word of the next one that the program may use.
    [[nodiscard]] std::uint64_t start() const { return data_ - header_size; }
    [[nodiscard]] std::uint64_t length() const {
        return (word_ & ~flags) + (has_own_mapping() ? 0 : sizeof word_);
    }
    [[nodiscard]] std::uint64_t end() const { return start() + length(); }
    [[nodiscard]] void* data() const { return pointer_from(data_); }
    [[nodiscard]] bool has_own_mapping() const { return (word_ & is_mapped) != 0; }
    // Returns a name for the block's heap, never 0. Other arenas' heaps are aligned to their greatest size.
    [[nodiscard]] std::uint64_t heap() const {
        return (word_ & not_in_main_arena) != 0 ? data_ | (heap_size - 1) : 1;
    }
    // An aligned block does not begin where its mapping does, and the header's first word has the distance.
    [[nodiscard]] PageRange own_mapping() const {
        const std::uint64_t lead = *pointer_from<const std::size_t>(start());
        return PageRange::around(start() - lead, lead + length());
    }

private:
    static constexpr std::size_t header_size = 2 * sizeof(std::size_t);
    static constexpr std::size_t is_mapped = 2;
    static constexpr std::size_t not_in_main_arena = 4;
    static constexpr std::size_t flags = 7;
    static constexpr std::uint64_t heap_size = std::uint64_t{64} << 20;

    std::uint64_t data_;
    std::size_t word_;
};

class KeptBlocks {
public:
    using Free = void (*)(void*);

    // Takes a freed block of a heap. Returns one that malloc may have back, or null.
    void* keep(Block block) { return keep(block, block.start()); }
    // Whether a higher block is kept, and will be for as long as this one's pages are registered.
    bool protects(Block block);
    void free_unneeded(const RegisteredPages& pages, Free free);

    // Calls `visit` with the part of each heap in which registered blocks have been freed.
    template <typename Visit>
    void for_each_freed_range(Visit visit) const {
        for (const Heap& heap : heaps_) {
            if (heap.name == 0) return;
            const std::uint64_t lowest = ~heap.lowest_inverted;
            if (const std::uint64_t kept = heap.kept; lowest < kept)
                visit(PageRange::around(lowest, kept - lowest));
        }
    }

private:
    struct Heap {
        std::atomic<std::uint64_t> name;
        std::atomic<std::uint64_t> kept;
        std::atomic<std::uint64_t> lowest_inverted;  // The lowest freed address is inverted, so 0 means none.

        void note_freed(std::uint64_t address);
    };

    Heap* heap_of(Block block);
    void* keep(Block block, std::uint64_t lowest);

    std::array<Heap, 4096> heaps_{};  // The entries in use come first.
};

}  // namespace weft::shim
