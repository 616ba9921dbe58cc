// Helpers that format counts and untrusted text for weft's messages.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace weft {

// Returns, for example, "1 byte" or "2 bytes".
std::string counted(std::uint64_t count, std::string_view noun);

constexpr bool is_printable(char letter) { return letter >= ' ' && letter <= '~'; }

// Returns `text` with every byte that is not printable ASCII written as \xNN.
std::string ascii(std::string_view text);

}  // namespace weft
