// The delays of `strict`, which open the windows in which a program's races can go wrong.
#pragma once

#include "provider/verbs/objects.hpp"

namespace weft::provider::strict {

inline bool is_on() { return Device::get().settings().strict; }

// A post that the program does not wait for leaves after this time.
inline constexpr Duration longest_hold = std::chrono::milliseconds{5};
// This takes a card milliseconds too, in which an event thread goes back to its read.
inline constexpr Duration destroying_an_id = std::chrono::milliseconds{10};

enum class Step : std::uint8_t { post, completion, event };

// Returns the delay of the next step of that kind, which the seed and the count of such steps decide.
Duration next_delay(Step step);

// Call this without the lock, once an asynchronous or a connection event has been taken.
void delay_event();
// Call this without the lock, before a CQ is armed.
void delay_arming(Cq& cq);

}  // namespace weft::provider::strict
