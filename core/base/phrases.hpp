// Pieces of the sentences that weft prints.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace weft {

// "1 byte", "2 bytes"
std::string counted(std::uint64_t count, std::string_view noun);

constexpr bool is_printable(char letter) { return letter >= ' ' && letter <= '~'; }

// With every byte that is not printable ASCII as \xNN.
std::string ascii(std::string_view text);

}  // namespace weft
