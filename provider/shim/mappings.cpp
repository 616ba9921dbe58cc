// The shim's calls that unmap, replace, discard or protect pages.
//
// UCX, libfabric and Open MPI overwrite libc's functions with jumps to their own, which end in `syscall`. So
// the shim calls on to libc's function, where their hooks still run, and watches `syscall` too.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>

#include "provider/shim/interpose.hpp"
#include "provider/shim/maps.hpp"
#include "provider/shim/memory.hpp"
#include "provider/shim/memory_watch.hpp"
#include "provider/shim/truncation.hpp"

namespace weft::shim {

constinit RegisteredPages pages;

namespace {

using Arguments = std::array<std::uint64_t, 6>;

// Debian 12's headers lack these.
constexpr int advice_dontneed_locked = 24;
constexpr int advice_guard_install = 102;

std::uint64_t page_end(std::uint64_t address) {
    const auto page = static_cast<std::uint64_t>(getpagesize());
    return (address + page - 1) / page * page;
}

// The result is empty if the kernel is sure to refuse the range.
PageRange whole_pages(std::uint64_t address, std::uint64_t length) {
    return page_end(address) == address ? PageRange::around(address, page_end(length)) : PageRange{};
}

void add_remap(Change& change, const Arguments& arguments) {
    const auto [address, old_length, length, flags, target, unused] = arguments;
    if ((flags & MREMAP_FIXED) != 0) change.add(whole_pages(target, length));
    const bool must_move = (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0;
    if (must_move || ((flags & MREMAP_MAYMOVE) != 0 && page_end(length) > page_end(old_length))) {
        change.add(whole_pages(address, old_length));
    } else if (page_end(length) < old_length) {
        change.add(whole_pages(address + page_end(length), old_length - page_end(length)));
    }
}

// The engine's threads have no right to any protection key but the default.
void add_protection(Change& change, PageRange range, std::uint64_t rights, int key) {
    change.add(
        range,
        (key > 0 ? RegisteredPages::loses : 0) |
            ((rights & PROT_READ) != 0 ? RegisteredPages::allows_read : RegisteredPages::denies_read) |
            ((rights & PROT_WRITE) != 0 ? RegisteredPages::allows_write : RegisteredPages::denies_write));
}

// A shared mapping gets the same pages back from its file, and a private one gets new ones.
void add_discard(Change& change, std::uint64_t address, std::uint64_t length) {
    const PageRange range = whole_pages(address, length);
    if (!pages.any_in(range)) return;
    // Only private, anonymous memory takes this advice. The test spares allocators a read of /proc/self/maps.
    if (syscall(SYS_madvise, address, length, MADV_FREE) == 0) return change.add(range);
    Maps maps;
    if (!maps.is_open()) return change.add(range);
    for (auto mapping = maps.next(); mapping && mapping->start < address + length; mapping = maps.next()) {
        if (mapping->is_shared) continue;
        const PageRange mapped = whole_pages(mapping->start, mapping->end - mapping->start);
        change.add({std::max(range.first, mapped.first), std::min(range.end, mapped.end)});
    }
}

// MADV_FREE is not among these: Linux does not reclaim a pinned page, and a write to one cancels the advice.
void add_advice(Change& change, std::uint64_t address, std::uint64_t length, int advice) {
    if (advice == MADV_DONTNEED || advice == advice_dontneed_locked) add_discard(change, address, length);
    if (advice == MADV_REMOVE || advice == MADV_HWPOISON || advice == advice_guard_install) {
        change.add(whole_pages(address, length));
    }
}

void add_break(Change& change, std::uint64_t wanted) {
    if (wanted == 0) return;
    const auto current = static_cast<std::uint64_t>(syscall(SYS_brk, 0));
    if (page_end(wanted) < current) change.add(whole_pages(page_end(wanted), current - page_end(wanted)));
}

void add_attach(Change& change, int segment, std::uint64_t address, std::uint64_t flags) {
    shmid_ds status{};
    if ((flags & SHM_REMAP) == 0 || shmctl(segment, IPC_STAT, &status) != 0) return;
    change.add(whole_pages((flags & SHM_RND) != 0 ? address - address % SHMLBA : address, status.shm_segsz));
}

// The segment may have been split, or partly unmapped, since it was attached.
void add_detach(Change& change, std::uint64_t address) {
    Maps maps;
    std::optional<Mapping> first;
    while (const auto mapping = maps.next()) {
        if (!mapping->is_shared || mapping->start - mapping->offset != address) continue;
        if (!first) first = mapping;
        if (mapping->inode == first->inode && mapping->device == first->device) {
            change.add(whole_pages(mapping->start, mapping->end - mapping->start));
        }
    }
}

void add_system_call(Change& change, long number, const Arguments& arguments) {
    const auto [first, second, third, fourth, fifth, sixth] = arguments;
    const auto as_int = [](std::uint64_t argument) { return static_cast<int>(argument); };
    const auto as_offset = [](std::uint64_t argument) { return static_cast<std::int64_t>(argument); };
    switch (number) {
        case SYS_mmap:
            if ((fourth & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED)
                change.add(whole_pages(first, second));
            return;
        case SYS_munmap:
        case SYS_remap_file_pages: return change.add(whole_pages(first, second));
        case SYS_mremap: return add_remap(change, arguments);
        case SYS_mprotect: return add_protection(change, whole_pages(first, second), third, 0);
        case SYS_pkey_mprotect:
            return add_protection(change, whole_pages(first, second), third, as_int(fourth));
        case SYS_madvise: return add_advice(change, first, second, as_int(third));
        case SYS_brk: return add_break(change, first);
        case SYS_shmat: return add_attach(change, as_int(first), second, third);
        case SYS_shmdt: return add_detach(change, first);
        case SYS_ftruncate: return add_file_pages(change, {as_int(first)}, as_offset(second));
        case SYS_truncate:
            return add_file_pages(change, {AT_FDCWD, pointer_from<char>(first)}, as_offset(second));
        case SYS_fallocate:
            return add_fallocate(change, as_int(first), as_int(second), as_offset(third), as_offset(fourth));
        case SYS_openat:
            if ((third & O_TRUNC) != 0)
                add_file_pages(change, {as_int(first), pointer_from<char>(second)}, 0);
            return;
        default: return;
    }
}

bool may_change_pages(long number) {
    switch (number) {
        case SYS_mmap:
        case SYS_munmap:
        case SYS_remap_file_pages:
        case SYS_mremap:
        case SYS_mprotect:
        case SYS_pkey_mprotect:
        case SYS_madvise:
        case SYS_brk:
        case SYS_shmat:
        case SYS_shmdt:
        case SYS_ftruncate:
        case SYS_truncate:
        case SYS_fallocate:
        case SYS_openat: return true;
        default: return false;
    }
}

// How much of what a call announced has happened, given its result and errno.
RegisteredPages::Effects outcome_of(long number, const Arguments& arguments, std::uint64_t result) {
    if (result == UINT64_MAX) {
        // These go through the mappings one by one, and may have changed some before they met a hole.
        const bool works_in_steps =
            number == SYS_mprotect || number == SYS_pkey_mprotect || number == SYS_madvise;
        return works_in_steps && errno == ENOMEM ? RegisteredPages::restrictions : 0;
    }
    const bool grew_in_place = number == SYS_mremap && result == arguments[0] && arguments[2] > arguments[1];
    const bool break_stayed = number == SYS_brk && result != arguments[0];
    return grew_in_place || break_stayed ? 0 : RegisteredPages::all_effects;
}

template <typename T>
std::uint64_t as_word(T value) {
    if constexpr (std::is_pointer_v<T>) {
        return address_of(value);
    } else {
        return static_cast<std::uint64_t>(value);
    }
}

// `call` makes that system call with those arguments, and gives the kernel's result or -1.
template <typename Call, typename... Args>
[[gnu::noinline]] auto watched(Call call, long number, Args... args) {
    if (pages.empty()) return call(args...);
    const Arguments arguments{as_word(args)...};
    Change change;
    const int saved = errno;
    add_system_call(change, number, arguments);
    errno = saved;
    const auto result = call(args...);
    change.confirm(outcome_of(number, arguments, as_word(result)));
    return result;
}

}  // namespace

WEFT_INTERPOSE(void*, mmap, void* address, size_t length, int rights, int flags, int fd, off_t offset) {
    return watched(next_mmap(), SYS_mmap, address, length, rights, flags, fd, offset);
}

WEFT_INTERPOSE(void*, mmap64, void* address, size_t length, int rights, int flags, int fd, off_t offset) {
    return watched(next_mmap64(), SYS_mmap, address, length, rights, flags, fd, offset);
}

WEFT_INTERPOSE(int, munmap, void* address, size_t length) {
    return watched(next_munmap(), SYS_munmap, address, length);
}

WEFT_INTERPOSE(void*, mremap, void* address, size_t old_length, size_t length, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    void* target = (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ? va_arg(rest, void*) : nullptr;
    va_end(rest);
    return watched(next_mremap(), SYS_mremap, address, old_length, length, flags, target);
}

WEFT_INTERPOSE(int, remap_file_pages, void* address, size_t length, int rights, size_t page, int flags) {
    return watched(next_remap_file_pages(), SYS_remap_file_pages, address, length, rights, page, flags);
}

WEFT_INTERPOSE(int, mprotect, void* address, size_t length, int rights) {
    return watched(next_mprotect(), SYS_mprotect, address, length, rights);
}

WEFT_INTERPOSE(int, pkey_mprotect, void* address, size_t length, int rights, int key) {
    return watched(next_pkey_mprotect(), SYS_pkey_mprotect, address, length, rights, key);
}

WEFT_INTERPOSE(int, madvise, void* address, size_t length, int advice) {
    return watched(next_madvise(), SYS_madvise, address, length, advice);
}

WEFT_INTERPOSE(void*, shmat, int segment, const void* address, int flags) {
    return watched(next_shmat(), SYS_shmat, segment, address, flags);
}

WEFT_INTERPOSE(int, shmdt, const void* address) { return watched(next_shmdt(), SYS_shmdt, address); }

WEFT_INTERPOSE(int, brk, void* end) {
    Change change;
    if (!pages.empty()) add_break(change, address_of(end));
    const int result = next_brk()(end);
    // brk also returns 0 if the kernel has refused to lower the break.
    if (result == 0 && sbrk(0) == end) change.confirm();
    return result;
}

WEFT_INTERPOSE(void*, sbrk, intptr_t step) {
    if (step >= 0 || pages.empty()) return next_sbrk()(step);
    const std::uint64_t wanted = address_of(next_sbrk()(0)) + step;
    Change change;
    add_break(change, wanted);
    void* result = next_sbrk()(step);
    if (address_of(next_sbrk()(0)) == wanted) change.confirm();
    return result;
}

// As in libc, six arguments are taken whether or not there are so many. Any other call leaves no frame here.
WEFT_INTERPOSE(long, syscall, long number, long a, long b, long c, long d, long e, long f) {
    if (!may_change_pages(number)) return next_syscall()(number, a, b, c, d, e, f);
    return watched([number](auto... args) { return next_syscall()(number, args...); }, number, a, b, c, d, e,
                   f);
}

// Registration caches hook madvise, and their hooks run before the kernel refuses the unaligned address.
void lose_unseen(PageRange range) {
    if (!pages.any_in(range)) return;
    Change change;
    change.add(range);
    change.confirm();
    const int saved = errno;
    next_madvise()(pointer_from((range.first << PageRange::shift) + 1),
                   ((range.end - range.first) << PageRange::shift) - 1, MADV_DONTNEED);
    errno = saved;
}

extern "C" [[gnu::visibility("default")]] const MemoryWatch* weft_shim_watch_memory_1() {
    static MemoryWatch watch{&pages, free_kept_blocks, false};
    watch.sees_allocator = watch_allocator();
    return &watch;
}

}  // namespace weft::shim
