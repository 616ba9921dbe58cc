// Conversions from and to text, for the tests of RoCE's packets and its connection manager.
#pragma once

#include "core/network/address.hpp"

namespace weft::roce::test {

inline Address address(const char* text) { return Address::parse(text).value(); }
inline std::string text_of(ByteView bytes) { return reinterpret_cast<const char*>(bytes.data()); }

}  // namespace weft::roce::test
