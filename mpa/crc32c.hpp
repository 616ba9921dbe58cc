// The CRC of an FPDU: CRC32c, as iSCSI computes and sends it (RFC 5044 §4.4).
#pragma once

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

}  // namespace weft::mpa
