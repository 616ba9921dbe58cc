// The clock and its types. Protocol code is told the time; only the engine and the transports read a clock.
#pragma once

#include <chrono>

namespace weft {

using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
using Duration = Clock::duration;

inline constexpr Instant never = Instant::max();

}  // namespace weft
