// The interface through which the provider reaches the part of the shim that watches memory.
#pragma once

namespace weft {
class RegisteredPages;
}  // namespace weft

namespace weft::shim {

struct MemoryWatch {
    RegisteredPages* pages;
    // Frees the blocks that were kept from malloc for regions that have now gone.
    void (*free_kept_blocks)();
    // This is false under valgrind, whose allocator unmaps memory from outside the program.
    bool sees_allocator;
};

using WatchMemory = const MemoryWatch*();
inline constexpr const char* watch_memory_symbol = "weft_shim_watch_memory_1";

// The provider keeps the result of `WatchMemory` here.
inline const MemoryWatch* memory_watch = nullptr;

}  // namespace weft::shim
