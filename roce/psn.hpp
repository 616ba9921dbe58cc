// Packet sequence numbers, which have 24 bits and wrap.
#pragma once

#include <cstdint>

namespace weft::roce {

inline constexpr std::uint32_t mask_24 = 0xff'ffff;

enum class Psn : std::uint32_t {};

constexpr Psn to_psn(std::uint64_t value) { return Psn{static_cast<std::uint32_t>(value & mask_24)}; }
constexpr std::uint32_t value_of(Psn psn) { return static_cast<std::uint32_t>(psn); }
constexpr Psn operator+(Psn psn, std::uint64_t count) { return to_psn(value_of(psn) + count); }
constexpr Psn previous(Psn psn) { return psn + mask_24; }

// How far `to` lies ahead of `from`. Half of all PSNs count as behind, and give a negative result.
constexpr std::int32_t distance(Psn from, Psn to) {
    return static_cast<std::int32_t>((value_of(to) - value_of(from)) << 8) >> 8;
}

}  // namespace weft::roce
