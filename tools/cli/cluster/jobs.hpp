// Runs a command on the hosts of a cluster, with each line of its output behind the host's name.
#pragma once

#include "tools/cli/cluster/node.hpp"

namespace weft::command::cluster {

// Returns the status of the first that fails. The others then have a few seconds to end.
int run_jobs(std::span<const Node> nodes, const std::vector<std::string>& command);

}  // namespace weft::command::cluster
