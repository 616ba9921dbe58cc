// A host of a running cluster. An idle process, `weft cluster-node`, holds its namespaces and its
// environment.
#pragma once

#include <functional>

#include "core/settings/setting_variables.hpp"
#include "tools/cli/cluster/network.hpp"
#include "tools/cli/command/subcommand.hpp"

namespace weft::command::cluster {

inline constexpr const char* holder_subcommand = "cluster-node";

struct Node {
    pid_t holder = 0;
    unsigned rank = 0;
    unsigned rails = 0;

    static Option option(std::string& cluster) {
        return {"--cluster", &cluster, "The process ID of the `weft cluster` that is meant, if several run.",
                "PID"};
    }
    // A process of a cluster sees only that one.
    static Result<Node, std::string> find(const std::string& name, const std::string& cluster);

    // Moves this process to the host, with the host's environment, and returns what `work` does there.
    [[nodiscard]] int visit(const std::function<int()>& work) const;
};

// Joins one namespace of a process, and returns false if it is this process's already.
bool join_namespace(pid_t process, const char* kind);
bool shares_namespace(pid_t process, const char* kind);
// Lets the programs that this process starts enter hosts and change their networks, though they are not root.
void hand_down_capabilities();

}  // namespace weft::command::cluster
