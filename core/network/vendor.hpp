// The identifier by which programs and peers know a weft device.
#pragma once

#include <cstdint>

namespace weft {

// A locally administered OUI. Programs change their behaviour for the vendors that they know.
inline constexpr std::uint32_t vendor_id = 0x027766;

// A GUID is an EUI-64: the OUI, and 40 bits of the vendor's choice.
constexpr std::uint64_t guid_from(std::uint64_t serial) {
    return std::uint64_t{vendor_id} << 40 | (serial & 0xff'ffff'ffff);
}
constexpr bool is_weft(std::uint64_t guid) { return guid >> 40 == vendor_id; }

}  // namespace weft
