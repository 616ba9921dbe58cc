// Starts DPDK's environment layer as a guest in someone else's process.
#pragma once

#include <functional>

#include "transport/dpdk/device.hpp"

namespace weft::transport::dpdk::eal {

// Runs `work` to its end on a new thread with signals blocked. EAL pins the thread that starts it, and
// its own threads inherit that one's signal mask.
Result<void, std::string> run_apart(std::function<void()> work);

// Does nothing if it has succeeded before. Call it within `run_apart`.
Result<void, std::string> start(const Device& device, const DpdkSettings& settings);

// Runs `work` to its end on the thread where drivers handle their events, so that the two cannot race.
void run_between_events(std::function<void()> work);

}  // namespace weft::transport::dpdk::eal
