// Choices that a seed decides. They keep no state, so one kind of choice does not move another.
#pragma once

#include <cstdint>
#include <string_view>

namespace weft {

inline std::uint64_t roll_dice(std::uint64_t seed, std::string_view purpose, std::uint64_t number) {
    // SplitMix64's step.
    const auto mix = [](std::uint64_t value) {
        value += 0x9e37'79b9'7f4a'7c15;
        value = (value ^ value >> 30) * 0xbf58'476d'1ce4'e5b9;
        value = (value ^ value >> 27) * 0x94d0'49bb'1331'11eb;
        return value ^ value >> 31;
    };
    std::uint64_t value = mix(seed);
    for (const char letter : purpose) value = mix(value ^ static_cast<unsigned char>(letter));
    return mix(value ^ number);
}

}  // namespace weft
