#include "provider/shim/kept_blocks.hpp"

namespace weft::shim {

void KeptBlocks::Heap::note_freed(std::uint64_t address) {
    for (std::uint64_t seen = lowest_inverted; seen < ~address;) {
        if (lowest_inverted.compare_exchange_weak(seen, ~address)) return;
    }
}

KeptBlocks::Heap* KeptBlocks::heap_of(Block block) {
    for (Heap& heap : heaps_) {
        std::uint64_t name = heap.name;
        if (name == 0 && heap.name.compare_exchange_strong(name, block.heap())) return &heap;
        if (name == block.heap()) return &heap;
    }
    return nullptr;
}

// This notes the address and then reads the block. `free_unneeded` takes them in the other order, so one of
// the two sees what the other did.
bool KeptBlocks::protects(Block block) {
    Heap* heap = heap_of(block);
    if (heap == nullptr) return false;
    heap->note_freed(block.start());
    return heap->kept > address_of(block.data());
}

void* KeptBlocks::keep(Block block, std::uint64_t lowest) {
    Heap* heap = heap_of(block);
    if (heap == nullptr) return nullptr;  // With no room to record the heap, the block is kept for good.
    heap->note_freed(lowest);
    const std::uint64_t address = address_of(block.data());
    for (std::uint64_t kept = heap->kept; kept < address;) {
        if (!heap->kept.compare_exchange_weak(kept, address)) continue;
        heap->note_freed(lowest);
        return pointer_from(kept);
    }
    return block.data();
}

void KeptBlocks::free_unneeded(const RegisteredPages& pages, Free free) {
    for (Heap& heap : heaps_) {
        if (heap.name == 0) return;
        void* kept = heap.kept != 0 ? pointer_from(heap.kept.exchange(0)) : nullptr;
        if (kept == nullptr) continue;
        const Block block{kept};
        const std::uint64_t lowest = std::min(~heap.lowest_inverted.exchange(0), block.start());
        free(pages.any_at(lowest, block.end() - lowest) ? keep(block, lowest) : kept);
    }
}

}  // namespace weft::shim
