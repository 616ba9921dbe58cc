#include "tools/cli/cluster/network.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "core/base/system.hpp"
#include "core/network/host_network.hpp"
#include "tools/cli/command/launch.hpp"
#include "tools/cli/command/processes.hpp"

namespace weft::command::cluster {
namespace {

constexpr unsigned mtu = 9000;

std::string mac_of(unsigned rank, unsigned rail) {
    return fmt::format("02:00:00:00:{:02x}:{:02x}", rail, rank + 1);
}

std::string switch_port(unsigned rank, unsigned rail) { return node_name(rank) + '-' + rail_name(rail); }

void run_ip(const std::string& commands) {
    const pid_t child = start_child([&] {
        const auto file = static_cast<int>(must(memfd_create("ip", MFD_CLOEXEC), "cannot make a file"));
        must(pwrite(file, commands.data(), commands.size(), 0), "cannot write a file");
        dup2(file, STDIN_FILENO);
        return become({"ip", "-batch", "-"},
                      {{"PATH", value_of(current_environment(), "PATH") + ":/usr/sbin:/sbin"}});
    });
    if (int status = 0; waitpid(child, &status, 0) != child || status != 0)
        throw std::runtime_error{
            "cannot set up the network: it needs iproute2, and the modules veth and bridge"};
}

void await_interface(const std::string& name, bool up) {
    for (const Instant end = Clock::now() + std::chrono::seconds{10}; Clock::now() < end;) {
        const HostNetwork network = HostNetwork::read({}).value_or(HostNetwork{});
        const auto found = std::ranges::find(network.netdevs, name, &Netdev::name);
        if (found != network.netdevs.end() && found->is_up == up) return;
        sys::sleep_for(std::chrono::milliseconds{2});
    }
    throw std::runtime_error{fmt::format("{} has not gone {} in 10 s", name, up ? "up" : "down")};
}

}  // namespace

std::string node_name(unsigned rank) { return fmt::format("node{}", rank); }

std::string rail_name(unsigned rail) { return fmt::format("rail{}", rail); }

// RFC 2544 sets these addresses aside for tests.
std::string address_of(unsigned rank, unsigned rail) { return fmt::format("198.18.{}.{}", rail, rank + 1); }

std::string hosts_file(Shape shape) {
    std::string text = "127.0.0.1 localhost\n::1 localhost\n";
    for (unsigned rank = 0; rank < shape.nodes; ++rank) {
        for (unsigned rail = 0; rail < shape.rails; ++rail) {
            text += fmt::format("{} {}{}\n", address_of(rank, rail), rail == 0 ? node_name(rank) + ' ' : "",
                                switch_port(rank, rail));
        }
    }
    return text;
}

// No interface has an IPv6 address, which would change the GIDs a second after the start.
void build_switches(Shape shape, std::span<const pid_t> holders) {
    std::string commands;
    for (unsigned rail = 0; rail < shape.rails; ++rail) {
        commands += fmt::format(
            "link add {0} type bridge mcast_snooping 0\nlink set {0} addrgenmode none\n"
            "link set {0} up\n",
            rail_name(rail));
        for (unsigned rank = 0; rank < shape.nodes; ++rank) {
            commands += fmt::format(
                "link add {0} mtu {1} type veth peer name {2} mtu {1} address {3} netns {4}\n"
                "link set {0} addrgenmode none\nlink set {0} master {2} up\n",
                switch_port(rank, rail), mtu, rail_name(rail), mac_of(rank, rail), holders[rank]);
        }
    }
    run_ip(commands);
}

void set_switch_port(unsigned rank, unsigned rail, bool up) {
    run_ip(fmt::format("link set {} {}\n", switch_port(rank, rail), up ? "up" : "down"));
    await_interface(switch_port(rank, rail), up);
}

// All namespaces share one neighbour table of 1024 entries, in which permanent ones do not count.
void configure_host(Shape shape, unsigned rank) {
    std::string commands = "link set lo up\n";
    for (unsigned rail = 0; rail < shape.rails; ++rail) {
        commands +=
            fmt::format("link set {0} addrgenmode none\naddress add {1}/24 dev {0}\nlink set {0} up\n",
                        rail_name(rail), address_of(rank, rail));
        for (unsigned peer = 0; peer < shape.nodes; ++peer) {
            if (peer == rank) continue;
            commands += fmt::format("neighbour add {} lladdr {} dev {}\n", address_of(peer, rail),
                                    mac_of(peer, rail), rail_name(rail));
        }
    }
    run_ip(commands + "route add 224.0.0.0/4 dev rail0\n");
    for (unsigned rail = 0; rail < shape.rails; ++rail) await_carrier(rail, true);
}

void await_carrier(unsigned rail, bool up) { await_interface(rail_name(rail), up); }

}  // namespace weft::command::cluster
