// A cluster's network. Each rail is a bridge in the cluster's own namespace, with a veth pair to every host.
#pragma once

#include <sys/types.h>

#include <span>
#include <string>

namespace weft::command::cluster {

struct Shape {
    static constexpr unsigned most_nodes = 128;
    static constexpr unsigned most_rails = 8;

    unsigned nodes = 0;
    unsigned rails = 1;
};

std::string node_name(unsigned rank);
std::string rail_name(unsigned rail);
std::string address_of(unsigned rank, unsigned rail);
// Returns the text of /etc/hosts.
std::string hosts_file(Shape shape);

// These two run in the cluster's namespace. `holders` has a process of each host.
void build_switches(Shape shape, std::span<const pid_t> holders);
void set_switch_port(unsigned rank, unsigned rail, bool up);

// These two run on a host.
void configure_host(Shape shape, unsigned rank);
void await_carrier(unsigned rail, bool up);

}  // namespace weft::command::cluster
