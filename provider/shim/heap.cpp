// The shim's free, realloc and malloc_trim, for the allocators that release pages out of its sight.
//
// glibc's does so by internal calls, and those of the sanitizers and valgrind by system calls of their own.
// Others, such as tcmalloc and jemalloc, call munmap and madvise like any program, and need nothing here.
#include <linux/mman.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "provider/shim/interpose.hpp"
#include "provider/shim/kept_blocks.hpp"
#include "provider/shim/memory.hpp"

extern "C" {
void* glibc_malloc(std::size_t size) __asm__("__libc_malloc");
void* glibc_realloc(void* data, std::size_t size) __asm__("__libc_realloc");
void glibc_free(void* data) __asm__("__libc_free");
}

namespace weft::shim {
namespace {

using Free = void (*)(void*);
using Reallocate = void* (*)(void*, std::size_t);

template <typename Function>
Function find(void* scope, const char* name) {
    return reinterpret_cast<Function>(dlsym(scope, name));
}

void find_next_and_free(void* data);
void* find_next_and_reallocate(void* data, std::size_t size);

std::atomic<Free> next_free{find_next_and_free};
std::atomic<Reallocate> next_reallocate{find_next_and_reallocate};
// These two equal the `next_` pointers until the provider has been loaded.
std::atomic<Free> chosen_free{find_next_and_free};
std::atomic<Reallocate> chosen_reallocate{find_next_and_reallocate};
KeptBlocks kept_blocks;

// dlsym may itself free the text of an earlier error, which is then left where it is.
[[gnu::constructor(101)]] void find_next() {
    static std::atomic<bool> has_begun;
    if (has_begun.exchange(true)) return;
    chosen_free = next_free = find<Free>(RTLD_NEXT, "free");
    chosen_reallocate = next_reallocate = find<Reallocate>(RTLD_NEXT, "realloc");
}

bool malloc_is_glibcs() {
    void* (*volatile bound)(std::size_t) = std::malloc;  // The compiler takes two names for two functions.
    return bound == glibc_malloc;
}

// These two serve libraries that start before the shim. Their dlerror frees too, and before glibc 2.34 it
// crashes if dlsym is called meanwhile.
void find_next_and_free(void* data) {
    if (malloc_is_glibcs()) return glibc_free(data);
    find_next();
    if (const Free free = next_free; free != find_next_and_free) free(data);
}

void* find_next_and_reallocate(void* data, std::size_t size) {
    if (malloc_is_glibcs()) return glibc_realloc(data, size);
    return find<Reallocate>(RTLD_NEXT, "realloc")(data, size);
}

void pass_on(void* data) { next_free.load(std::memory_order_relaxed)(data); }

// --- glibc ---

[[gnu::noinline]] void free_own_mapping(Block block) {
    Change change;
    change.add(block.own_mapping());
    change.confirm();
    pass_on(block.data());
}

void free_for_glibc(void* data) {
    if (data == nullptr) return;
    const Block block{data};
    if (block.has_own_mapping()) return free_own_mapping(block);
    pass_on(pages.any_at(block.start(), block.length()) ? kept_blocks.keep(block) : data);
}

void* reallocate_for_glibc(void* data, std::size_t size) {
    const Reallocate next = next_reallocate.load(std::memory_order_relaxed);
    if (data == nullptr) return next(data, size);
    const Block block{data};
    if (!pages.any_at(block.start(), block.length())) return next(data, size);
    if (size == 0) {
        free_for_glibc(data);
        return nullptr;
    }
    // A block is not cut short where that would release registered pages.
    const std::uint64_t room = block.end() - address_of(data);
    if (size <= room)
        return pages.any_in(PageRange::around(address_of(data) + size, room - size)) ? data
                                                                                     : next(data, size);
    if (block.has_own_mapping()) {
        Change change;
        change.add(block.own_mapping());
        void* result = next(data, size);
        if (result != nullptr && result != data) change.confirm();
        return result;
    }
    if (kept_blocks.protects(block)) return next(data, size);
    void* moved = next(nullptr, size);
    if (moved == nullptr) return nullptr;
    std::memcpy(moved, data, room);
    free_for_glibc(data);
    return moved;
}

// Calls `visit` with the address and length of each run of registered pages among freed blocks.
template <typename Visit>
void for_each_freed_run(Visit visit) {
    const auto page = static_cast<std::uint64_t>(getpagesize());
    kept_blocks.for_each_freed_range([&](PageRange range) {
        const std::uint64_t end = range.end << PageRange::shift;
        for (std::uint64_t at = (range.first << PageRange::shift) / page * page; at < end; at += page) {
            const std::uint64_t start = at;
            while (at < end && pages.any_at(at, page)) at += page;
            if (at != start) visit(start, at - start);
        }
    });
}

void lose_absent_pages(std::uint64_t address, std::uint64_t length) {
    const auto page = static_cast<std::uint64_t>(getpagesize());
    std::array<unsigned char, 256> present{};
    for (const std::uint64_t end = address + length; address < end;) {
        const std::size_t count = std::min<std::uint64_t>(present.size(), (end - address) / page);
        if (mincore(pointer_from(address), count * page, present.data()) != 0) return;
        for (std::size_t i = 0; i < count; ++i, address += page) {
            if ((present[i] & 1) != 0) continue;
            Change change;
            change.add(PageRange::around(address, page));
            change.confirm();
        }
    }
}

// A library that only wraps malloc, to count or trace it, leaves malloc_usable_size and the headers alone.
bool is_glibc() {
    Dl_info allocator{};
    Dl_info libc{};
    if (dladdr(dlsym(RTLD_NEXT, "malloc_usable_size"), &allocator) == 0 ||
        dladdr(dlsym(RTLD_NEXT, "gnu_get_libc_version"), &libc) == 0 ||
        allocator.dli_fbase != libc.dli_fbase) {
        return false;
    }
    constexpr std::size_t size = 100;
    void* probe = next_reallocate.load()(nullptr, size);
    const bool has_header = probe != nullptr && Block{probe}.end() - address_of(probe) - size < 2 * size;
    pass_on(probe);
    return has_header;
}

// --- The sanitizers ---

int (*sanitizer_owns)(const void*);
std::size_t (*sanitizer_size_of)(const void*);

// A block above 128 KiB has a mapping of its own, which goes when its quarantine ends. With its red zone, one
// that is a little smaller may have too.
void on_sanitizer_free(const void* data) {
    constexpr std::size_t surely_mapped = 128 << 10;
    constexpr std::size_t perhaps_mapped = 120 << 10;
    if (pages.empty() || sanitizer_owns(data) == 0) return;
    const std::size_t size = sanitizer_size_of(data);
    if (size < perhaps_mapped) return;
    const PageRange range = PageRange::around(address_of(data), size);
    lose_unseen(size > surely_mapped ? range : PageRange{range.first + 1, range.end - 1});
}

// The sanitizers' hook also sees `delete`, and works with a runtime that is linked into the program.
bool watch_sanitizer() {
    using Install = int (*)(void (*)(const void*, std::size_t), void (*)(const void*));
    const auto install = find<Install>(RTLD_DEFAULT, "__sanitizer_install_malloc_and_free_hooks");
    if (install == nullptr) return false;
    sanitizer_owns = find<decltype(sanitizer_owns)>(RTLD_DEFAULT, "__sanitizer_get_ownership");
    sanitizer_size_of = find<decltype(sanitizer_size_of)>(RTLD_DEFAULT, "__sanitizer_get_allocated_size");
    if (sanitizer_owns == nullptr || sanitizer_size_of == nullptr) return false;
    install([](const void*, std::size_t) {}, on_sanitizer_free);
    pages.avoid_poison(find<RegisteredPages::FindPoison>(RTLD_DEFAULT, "__asan_region_is_poisoned"));
    return true;
}

// --- valgrind ---

// A block of 4 MiB or more has a mapping of its own.
PageRange valgrind_mapping_of(void* data) {
    constexpr std::size_t surely_mapped = 4 << 20;
    const std::size_t size = data != nullptr && !pages.empty() ? malloc_usable_size(data) : 0;
    return size >= surely_mapped ? PageRange::around(address_of(data), size) : PageRange{};
}

void free_for_valgrind(void* data) {
    lose_unseen(valgrind_mapping_of(data));
    pass_on(data);
}

// Its realloc always moves the block.
void* reallocate_for_valgrind(void* data, std::size_t size) {
    const PageRange mapping = valgrind_mapping_of(data);
    Change change;
    change.add(mapping);
    void* result = next_reallocate.load(std::memory_order_relaxed)(data, size);
    if (result != data && (result != nullptr || size == 0)) lose_unseen(mapping);
    return result;
}

// Each valgrind tool that replaces malloc preloads a library after the core's.
bool is_valgrind() {
    const char* preloaded = std::getenv("LD_PRELOAD");
    const char* core = preloaded != nullptr ? std::strstr(preloaded, "/vgpreload_core") : nullptr;
    return core != nullptr && std::strstr(core + 1, "/vgpreload_") != nullptr;
}

}  // namespace

bool watch_allocator() {
    find_next();
    if (is_valgrind()) {
        chosen_free = free_for_valgrind;
        chosen_reallocate = reallocate_for_valgrind;
        return false;
    }
    if (!watch_sanitizer() && is_glibc()) {
        chosen_free = free_for_glibc;
        chosen_reallocate = reallocate_for_glibc;
    }
    dlerror();  // A name that was not found is not the program's error.
    return true;
}

void free_kept_blocks() { kept_blocks.free_unneeded(pages, pass_on); }

extern "C" void weft_free(void* data) { chosen_free.load(std::memory_order_relaxed)(data); }

extern "C" void* weft_realloc(void* data, std::size_t size) {
    return chosen_reallocate.load(std::memory_order_relaxed)(data, size);
}

// valgrind replaces every exported function of these names, but passes over a symbol without a type. An alias
// would take on its target's type, so each is a label before a jump.
#if defined(__x86_64__)
#define WEFT_JUMP "endbr64\njmp"
#elif defined(__aarch64__)
#define WEFT_JUMP "hint 34\nb"  // bti c
#endif
#ifdef WEFT_JUMP
#define WEFT_EXPORT_UNTYPED(name)                                                                \
    asm(".pushsection .text\n.p2align 4\n.globl " #name "\n" #name ": " WEFT_JUMP " weft_" #name \
        "\n.popsection")
#else
#define WEFT_EXPORT_UNTYPED(name) asm(".globl " #name "\n.set " #name ", weft_" #name)
#endif
WEFT_EXPORT_UNTYPED(free);
WEFT_EXPORT_UNTYPED(realloc);

// malloc_trim also discards free pages in the middle of a heap, which show as absent if all were present.
WEFT_INTERPOSE(int, malloc_trim, size_t pad) {
    const int saved = errno;
    bool are_present = true;
    for_each_freed_run([&](std::uint64_t address, std::uint64_t length) {
        are_present = are_present && syscall(SYS_madvise, address, length, MADV_POPULATE_READ) == 0;
    });
    const int result = are_present ? next_malloc_trim()(pad) : 0;
    if (result != 0) for_each_freed_run(lose_absent_pages);
    errno = saved;
    return result;
}

}  // namespace weft::shim
