// The process's side of `weft stat`.
#pragma once

#include "core/queues/snapshot.hpp"

namespace weft::provider::stats {

// When the provider is loaded.
void prepare(const Settings& settings);
bool reports_at_exit();

// The rest need the lock.

// The process has opened the device or made a QP. A forked child starts afresh with its first.
void note_use();
// Appends the last snapshot to `stat.file`.
void finish();

// collect.cpp. It leaves the time at 0.
weft::stats::Snapshot collect();
void reset_counters();

}  // namespace weft::provider::stats
