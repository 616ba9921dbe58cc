// Puts faults, the slow link and the trace in the way of a process's traffic, at its start or while it runs.
#pragma once

#include "core/settings/change.hpp"
#include "provider/engine/device.hpp"

namespace weft::provider::fault {

// Call this once, before the device is used.
void install(Device& device);

// Packets pass through the result in this order, so a trace shows what really left:
//
//     protocol -> faults -> trace -> link -> transport
Result<std::unique_ptr<transport::Transport>> wrap(std::unique_ptr<transport::Transport> transport);

// Whether any worker but the first would escape a fault or the link.
bool needs_one_worker(const Settings& settings);

// Carries out what `weft ctl` has asked for, under the first worker's lock. On failure nothing has changed.
Result<void, std::string> apply(const Change& change);

}  // namespace weft::provider::fault
