// What the provider gets from the half of the shim that watches memory.
#pragma once

namespace weft {
class RegisteredPages;
}  // namespace weft

namespace weft::shim {

struct MemoryWatch {
    RegisteredPages* pages;
    // Frees the blocks that were kept from malloc for regions that have now gone.
    void (*free_kept_blocks)();
    // False under valgrind, whose allocator unmaps memory from outside the program.
    bool sees_allocator;
};

using WatchMemory = const MemoryWatch*();
inline constexpr const char* watch_memory_symbol = "weft_shim_watch_memory_1";

// The provider's copy of the answer.
inline const MemoryWatch* memory_watch = nullptr;

}  // namespace weft::shim
