// The changes that `weft ctl` has made to a host of a cluster, for the processes that start there later.
#pragma once

#include "core/settings/change.hpp"

namespace weft::host {

// `text` is what `Change::parse` reads.
Result<void, std::string> record_change(const Environment& environment, const std::string& text);
std::vector<Change> changes_to_this_host(const Environment& environment);

}  // namespace weft::host
