// Formats a snapshot as tables for people to read.
#pragma once

#include "core/queues/snapshot.hpp"

namespace weft::stats {

// The rates are those since `before`.
std::string to_text(const Snapshot& before, const Snapshot& now);

}  // namespace weft::stats
