// TCP's sequence numbers, which compare modulo 2^32 (RFC 9293 §3.4).
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>

namespace weft {

struct Seq {
    std::uint32_t value = 0;

    Seq operator+(std::size_t count) const { return {static_cast<std::uint32_t>(value + count)}; }
    Seq operator-(std::size_t count) const { return {static_cast<std::uint32_t>(value - count)}; }
    Seq& operator+=(std::size_t count) { return *this = *this + count; }
    // The distance forward from `earlier`.
    std::size_t operator-(Seq earlier) const { return value - earlier.value; }

    bool operator==(const Seq&) const = default;
    std::strong_ordering operator<=>(Seq other) const {
        return static_cast<std::int32_t>(value - other.value) <=> 0;
    }
    // Both ends count. Unlike two comparisons, this holds no surprise for a number half the space away.
    [[nodiscard]] bool between(Seq first, Seq last) const { return *this - first <= last - first; }
};

struct SeqRange {
    Seq start;
    Seq end;
};

}  // namespace weft
