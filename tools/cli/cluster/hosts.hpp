// Makes a cluster's namespaces and hosts. The kernel removes them all when the cluster's first process ends.
#pragma once

#include "tools/cli/cluster/node.hpp"
#include "tools/cli/command/configuration.hpp"

namespace weft::command::cluster {

// Takes this process off the real network. Its next child is the cluster's first process.
void isolate();

// That first process calls these two. `owner` is the process ID by which the user knows the cluster.
void mount_own_files();
std::vector<Node> make_hosts(Shape shape, Configuration configuration, pid_t owner);

}  // namespace weft::command::cluster
