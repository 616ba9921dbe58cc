#include "core/base/phrases.hpp"

#include <fmt/core.h>

namespace weft {

std::string counted(std::uint64_t count, std::string_view noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string ascii(std::string_view text) {
    std::string safe;
    for (const char letter : text) {
        if (is_printable(letter)) {
            safe += letter;
        } else {
            safe += fmt::format("\\x{:02x}", static_cast<unsigned char>(letter));
        }
    }
    return safe;
}

}  // namespace weft
