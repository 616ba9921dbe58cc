// The Internet checksum (RFC 1071), for writing a capture's headers and for checking them.
#pragma once

#include <endian.h>

#include "core/base/bytes.hpp"

namespace weft::trace {

// §2: words of any even width add up to the same. Only the last piece may have an odd length.
inline std::uint64_t sum_of(ByteView bytes) {
    std::uint64_t sum = 0;
    std::uint32_t word = 0;
    for (; bytes.size() >= sizeof word; bytes = bytes.subspan(sizeof word)) {
        std::memcpy(&word, bytes.data(), sizeof word);
        sum += be32toh(word);
    }
    word = 0;
    copy_bytes(std::as_writable_bytes(std::span{&word, 1}), bytes);
    return sum + be32toh(word);
}

constexpr std::uint16_t folded(std::uint64_t sum) {
    while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
    return static_cast<std::uint16_t>(sum);
}

}  // namespace weft::trace
