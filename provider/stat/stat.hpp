// The provider's side of `weft stat`, which collects and publishes snapshots of the counters.
#pragma once

#include "core/queues/snapshot.hpp"
#include "core/settings/change.hpp"

namespace weft::provider::stats {

// Call this when the provider is loaded.
using ApplyChange = Result<void, std::string> (*)(const Change&);
void prepare(const Settings& settings, std::string ledger, ApplyChange apply);
bool reports_at_exit();

// The remaining functions need the lock.

// The process has opened the device or made a QP. A forked child starts afresh with its first.
// Returns whether this is the first use.
bool note_use();
// Appends the last snapshot to `stat.file`.
void finish();

// The snapshot's time is left at 0.
weft::stats::Snapshot collect();
std::vector<weft::stats::ResourceRow> collect_resources();
void reset_counters();

}  // namespace weft::provider::stats
