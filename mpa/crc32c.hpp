// The CRC of an FPDU: CRC32c, as iSCSI computes and sends it (RFC 5044 §4.4).
#pragma once

#include <algorithm>
#include <array>

#include "core/base/bytes.hpp"

namespace weft::mpa {

class Crc32c {
public:
    using Field = std::array<std::byte, 4>;

    Crc32c& add(ByteView bytes);
    // Unlike every other field, the CRC goes on the wire with its low byte first.
    [[nodiscard]] Field field() const;

private:
    std::uint32_t state_ = 0xffff'ffff;
};

// Returns whether a whole FPDU ends with the CRC of its other bytes.
inline bool crc_matches(ByteView fpdu) {
    constexpr std::size_t size = sizeof(Crc32c::Field);
    return std::ranges::equal(Crc32c{}.add(fpdu.first(fpdu.size() - size)).field(), fpdu.last(size));
}

}  // namespace weft::mpa
