// Views of raw bytes, and big-endian fields within them.
#pragma once

#include <algorithm>
#include <atomic>
#include <cassert>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace weft {

using ByteView = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

// The caller has checked that the field lies within `bytes`.
template <std::unsigned_integral T>
constexpr T load_be(ByteView bytes, std::size_t offset) {
    assert(offset + sizeof(T) <= bytes.size());
    std::uint64_t value = 0;
#pragma GCC unroll 8
    for (std::size_t i = 0; i < sizeof(T); ++i) value = value << 8 | std::to_integer<T>(bytes[offset + i]);
    return static_cast<T>(value);
}

template <std::unsigned_integral T>
constexpr void store_be(MutableBytes bytes, std::size_t offset, T value) {
    assert(offset + sizeof(T) <= bytes.size());
#pragma GCC unroll 8
    for (std::size_t i = 0; i < sizeof(T); ++i) {
        bytes[offset + i] = static_cast<std::byte>(value >> 8 * (sizeof(T) - 1 - i));
    }
}

// Copies `from` to the start of `to`. Unlike memcpy, it takes an empty view with no address.
inline void copy_bytes(MutableBytes to, ByteView from) {
    assert(from.size() <= to.size());
    if (!from.empty()) std::memcpy(to.data(), from.data(), from.size());
}

// For a large copy glibc turns to `rep movsb`. On lines that another core holds that is no faster than its
// loop, and in an emulator it takes five times as long.
inline void copy_between_cores(MutableBytes to, ByteView from) {
    constexpr std::size_t piece = 2048;
    for (std::size_t at = 0; at < from.size(); at += piece) {
        std::size_t size = std::min(piece, from.size() - at);
        asm("" : "+r"(size));  // If GCC knew the bound, it would inline that very instruction.
        copy_bytes(to.subspan(at), from.subspan(at, size));
    }
}

// Another process may change bytes in shared memory. After this, the compiler cannot load a field anew in
// place of the value that was read, and is about to be checked.
inline void forbid_rereading() { std::atomic_signal_fence(std::memory_order_seq_cst); }

// An object that goes to another process must not take what lay on the stack with it.
template <typename T>
void clear_padding([[maybe_unused]] T& object) {
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&object);
#endif
}

// Verbs and the kernel's ABI pass pointers as 64-bit numbers.
template <typename T = std::byte>
T* pointer_from(std::uint64_t address) {
    return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

inline std::uint64_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

}  // namespace weft
