// Memory keys (lkeys, rkeys and STags), iovas, and the sequence from which new keys are drawn.
#pragma once

#include <cstdint>

namespace weft {

// An lkey, an rkey or an STag: a 24-bit index above an 8-bit key that the application may change.
enum class Key : std::uint32_t {};
// An address in a region's own numbering. It need not be a pointer.
enum class Iova : std::uint64_t {};
enum class PdId : std::uint64_t {};
// Unlike a QP number, a QpId is never reused.
enum class QpId : std::uint64_t {};

constexpr std::uint32_t number(Key key) { return static_cast<std::uint32_t>(key); }
constexpr std::uint64_t number(Iova iova) { return static_cast<std::uint64_t>(iova); }
constexpr std::uint32_t index_of(Key key) { return number(key) >> 8; }
constexpr Iova operator+(Iova iova, std::uint64_t offset) { return Iova{number(iova) + offset}; }

// A range may end with the very last address, but not go beyond it.
constexpr bool wraps(Iova start, std::uint64_t length) { return length != 0 && length - 1 > ~number(start); }

// Walks through all 2^24 indexes in an order that depends on a secret, so that a key is hard to guess from
// earlier ones (RFC 5042 §6.1.1) and an index comes round again only after all the others.
class KeySequence {
public:
    explicit KeySequence(std::uint64_t secret) : secret_(secret) {}

    Key next() {
        // A Feistel network is a permutation, whatever its round function.
        constexpr std::uint32_t half = 0xfff;
        const std::uint64_t count = count_++;
        auto left = static_cast<std::uint32_t>(count >> 12 & half);
        auto right = static_cast<std::uint32_t>(count & half);
        for (std::uint64_t round = 1; round <= 8; ++round) {
            const auto mixed = left ^ static_cast<std::uint32_t>(hash(round << 56 | right) & half);
            left = right;
            right = mixed;
        }
        return Key{left << 20 | right << 8 | static_cast<std::uint32_t>(hash(count) & 0xff)};
    }

private:
    [[nodiscard]] std::uint64_t hash(std::uint64_t value) const {
        for (int round = 0; round < 3; ++round) {
            value = (value ^ secret_) * 0x9e37'79b9'7f4a'7c15;
            value ^= value >> 31;
        }
        return value;
    }

    std::uint64_t secret_;
    std::uint64_t count_ = 0;
};

}  // namespace weft
