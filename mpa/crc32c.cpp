#include "mpa/crc32c.hpp"

#include <isa-l/crc.h>

namespace weft::mpa {

Crc32c& Crc32c::add(ByteView bytes) {
    // ISA-L only reads the buffer, though its prototype does not say so.
    state_ = crc32_iscsi(reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data())),
                         static_cast<int>(bytes.size()), state_);
    return *this;
}

Crc32c::Field Crc32c::field() const {
    Field field{};
    store_be(field, 0, __builtin_bswap32(~state_));
    return field;
}

}  // namespace weft::mpa
