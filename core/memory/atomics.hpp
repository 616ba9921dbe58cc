// Remote atomic operations on a granted word. The masks are those of RFC 7306 §5.1.
#pragma once

#include <atomic>
#include <optional>

#include "core/memory/region.hpp"

namespace weft {

struct AtomicOperation {
    static constexpr std::size_t size = 8;
    static constexpr std::uint64_t all_bits = ~std::uint64_t{0};

    bool is_swap = false;
    std::uint64_t operand = 0;  // What is added, or swapped in.
    std::uint64_t mask = 0;     // Add: the top bit of each field. Swap: the bits that change.
    std::uint64_t compare = 0;
    std::uint64_t compare_mask = all_bits;

    static constexpr AtomicOperation fetch_add(std::uint64_t addend) { return {.operand = addend}; }
    static constexpr AtomicOperation compare_swap(std::uint64_t expected, std::uint64_t desired) {
        return {.is_swap = true, .operand = desired, .mask = all_bits, .compare = expected};
    }

    [[nodiscard]] constexpr std::uint64_t applied_to(std::uint64_t value) const {
        // With each field's top bit cleared no carry can leave it; the top bits are then added without carry.
        if (!is_swap) return ((value & ~mask) + (operand & ~mask)) ^ ((value ^ operand) & mask);
        if (((value ^ compare) & compare_mask) != 0) return value;
        return (value & ~mask) | (operand & mask);
    }

    // Returns the original value, or nothing if the eight bytes are not one aligned word in memory.
    [[nodiscard]] std::optional<std::uint64_t> execute(Extent target) const {
        const MutableBytes bytes = target.take_span();
        if (bytes.size() != size || address_of(bytes.data()) % size != 0) return std::nullopt;
        const std::atomic_ref word{*reinterpret_cast<std::uint64_t*>(bytes.data())};
        std::uint64_t original = word.load();
        while (!word.compare_exchange_weak(original, applied_to(original))) {
        }
        return original;
    }

    bool operator==(const AtomicOperation&) const = default;
};

}  // namespace weft
