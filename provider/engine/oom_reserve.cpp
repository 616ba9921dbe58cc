#include "provider/engine/oom_reserve.hpp"

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <new>
#include <span>

#include "core/base/system.hpp"

namespace weft::provider {
namespace {

// The reserve comes in parts, because the application may take what is given back. The parts are never
// touched, so they take only address space. When the heap cannot grow, malloc maps 1 MiB at a time.
constexpr std::size_t part_size = (1 << 20) + (64 << 10);
constexpr std::size_t largest_buffer = 512 << 10;
constexpr std::size_t largest_record = 16 << 10;
std::array<std::atomic<long>, 8> parts;

// Buffers may use only half the reserve: a missing buffer costs one connection, but records must be kept.
bool give_back_a_part_for(std::size_t size) {
    const std::size_t usable = size <= largest_record   ? parts.size()
                               : size <= largest_buffer ? parts.size() / 2
                                                        : 0;
    for (std::atomic<long>& part : std::span{parts}.first(usable)) {
        if (const long address = part.exchange(0))
            return sys::call(SYS_munmap, address, part_size).has_value();
    }
    return false;
}

// In a C program, a thread's first exception allocates its share of libstdc++, and aborts if it cannot.
void make_room_to_throw() {
    constexpr std::size_t size = 32;
    void* volatile probe = std::malloc(size);
    while (probe == nullptr && give_back_a_part_for(size)) probe = std::malloc(size);
    std::free(probe);
}

void* allocate(std::size_t size) {
    make_room_to_throw();
    for (;;) {
        if (void* memory = ::operator new(size, std::nothrow)) return memory;
        if (!give_back_a_part_for(size)) throw std::bad_alloc{};
    }
}

}  // namespace

bool replenish_oom_reserve() {
    for (std::atomic<long>& part : parts) {
        if (part.load(std::memory_order_relaxed) != 0) continue;
        const auto mapped = sys::call(SYS_mmap, nullptr, part_size, long{PROT_READ | PROT_WRITE},
                                      long{MAP_PRIVATE | MAP_ANONYMOUS}, -1L, 0L);
        if (!mapped) return false;
        if (long none = 0; !part.compare_exchange_strong(none, *mapped)) {
            (void)sys::call(SYS_munmap, *mapped, part_size);
        }
    }
    return true;
}

}  // namespace weft::provider

// provider.map keeps this to the provider. The memory is the process's own operator's, and so is `delete`.
void* operator new(std::size_t size) { return weft::provider::allocate(size); }
