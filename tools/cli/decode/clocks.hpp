// Aligns the clocks of files, by the messages that they share: none arrives before it was sent.
#pragma once

#include "tools/cli/decode/join.hpp"

namespace weft::decode {

struct FileClock {
    Duration shift{0};  // This turns a time from the file's first record into one of the joined timeline.
    Duration ahead{0};  // How far its clock is ahead of that of the first file that it is related to.
    bool is_related = false;
};

// Reads each file once.
Result<std::vector<FileClock>, Refusal> align_clocks(std::span<const Source> sources);

// Times are kept within 36 years of 0, so that no sum of a few overflows.
constexpr Duration bounded(Duration time) {
    constexpr Duration limit{std::int64_t{1} << 60};
    return std::clamp(time, -limit, limit);
}

}  // namespace weft::decode
