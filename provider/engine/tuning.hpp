// Every number that tunes the engine. docs/architecture.md gives the measurement behind each.
#pragma once

#include <cstdint>

#include "core/base/time.hpp"

namespace weft::provider::tuning {

inline constexpr std::size_t max_workers = 16;
inline constexpr Duration lock_spin = std::chrono::microseconds{15};

// These decide who drives a worker: see progress_rule.hpp.
inline constexpr unsigned hits_for_lease = 64;
inline constexpr Duration lease = std::chrono::milliseconds{1};
inline constexpr unsigned polls_for_renewal = 4;
inline constexpr Duration longest_inline_wait = std::chrono::milliseconds{5};

// These decide which posts share a system call: see burst.hpp.
inline constexpr std::uint64_t posts_sent_at_once = 2;
inline constexpr Duration longest_burst_pause = std::chrono::microseconds{10};
inline constexpr Duration hold = std::chrono::microseconds{25};
inline constexpr Duration hold_per_post = std::chrono::microseconds{1};

// These decide when a polling thread yields: see yield_policy.hpp.
inline constexpr Duration shortest_turn = std::chrono::microseconds{3};
inline constexpr Duration longest_turn = std::chrono::microseconds{500};
inline constexpr int pause_per_wasted_yield = 16;

}  // namespace weft::provider::tuning
