// The sum is taken in the machine's own byte order, many words at a time (RFC 1071 §2).
#include "core/network/checksum.hpp"

#include <bit>

namespace weft {
namespace {

std::uint16_t fold_carries(std::uint64_t total) {
    total = (total & 0xffff'ffff) + (total >> 32);
    total = (total & 0xffff) + (total >> 16);
    total = (total & 0xffff) + (total >> 16);
    return static_cast<std::uint16_t>((total & 0xffff) + (total >> 16));
}

std::uint16_t native_sum(ByteView bytes) {
    using Lanes = std::uint64_t __attribute__((vector_size(16)));
    constexpr std::size_t stride = 4 * sizeof(Lanes);
    const std::byte* next = bytes.data();
    std::size_t left = bytes.size();

    // `whole` may overflow. Less the high halves, it is still the exact sum of the low ones.
    Lanes whole{};
    Lanes high{};
    for (; left >= stride; next += stride, left -= stride) {
#pragma GCC unroll 4
        for (std::size_t offset = 0; offset < stride; offset += sizeof(Lanes)) {
            Lanes words;
            std::memcpy(&words, next + offset, sizeof words);
            whole += words;
            high += words >> 32;
        }
    }
    const Lanes halves = whole - (high << 32) + high;
    std::uint64_t total = halves[0] + halves[1];

    std::uint32_t word = 0;
    for (; left >= sizeof word; next += sizeof word, left -= sizeof word) {
        std::memcpy(&word, next, sizeof word);
        total += word;
    }
    word = 0;
    if (left != 0) std::memcpy(&word, next, left);
    return fold_carries(total + word);
}

}  // namespace

Checksum Checksum::of_pseudo_header(Ip source, Ip destination, std::uint8_t protocol, std::size_t length) {
    Checksum checksum;
    checksum.total_ =
        static_cast<std::uint64_t>(source) + static_cast<std::uint64_t>(destination) + protocol + length;
    return checksum;
}

Checksum Checksum::of_pseudo_header(const Path& path, std::uint8_t protocol, std::size_t length) {
    if (path.destination.family != Address::Family::ipv6)
        return of_pseudo_header(ip_of(path.source), ip_of(path.destination), protocol, length);
    return of_pseudo_header({}, {}, protocol, length).add(path.source.ip).add(path.destination.ip);
}

Checksum& Checksum::add(ByteView bytes) {
    if (bytes.empty()) return *this;
    const std::uint16_t sum = native_sum(bytes);
    const bool swapped = odd_ != (std::endian::native == std::endian::little);
    total_ += swapped ? __builtin_bswap16(sum) : sum;
    odd_ = odd_ != (bytes.size() % 2 == 1);
    return *this;
}

std::uint16_t Checksum::sum() const { return fold_carries(total_); }

}  // namespace weft
