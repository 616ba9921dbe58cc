#include "tools/cli/cluster/node.hpp"

#include <fmt/core.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "core/base/system.hpp"
#include "core/settings/quantity.hpp"
#include "core/settings/spelling.hpp"
#include "tools/cli/command/processes.hpp"

namespace weft::command::cluster {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> strings_in(const fs::path& path) {
    std::vector<std::string> strings;
    std::ifstream file{path};
    for (std::string next; std::getline(file, next, '\0');) strings.push_back(next);
    return strings;
}

std::string namespace_path(pid_t process, const char* kind) {
    return fmt::format("/proc/{}/ns/{}", process, kind);
}

sys::Descriptor open_namespace(pid_t process, const char* kind) {
    return sys::Descriptor{static_cast<int>(
        must(open(namespace_path(process, kind).c_str(), O_RDONLY | O_CLOEXEC), "cannot enter the host"))};
}

}  // namespace

// The holder's arguments are the host's rank, the number of rails, and the cluster's process ID.
Result<Node, std::string> Node::find(const std::string& name, const std::string& cluster) {
    std::vector<Node> found;
    std::vector<std::string> clusters;
    for (const fs::directory_entry& entry : fs::directory_iterator{"/proc"}) {
        const auto pid = parse_number(entry.path().filename().native());
        const std::vector<std::string> words =
            pid ? strings_in(entry.path() / "cmdline") : std::vector<std::string>{};
        struct stat owner{};
        if (words.size() != 5 || words[1] != holder_subcommand || stat(entry.path().c_str(), &owner) != 0 ||
            owner.st_uid != geteuid())
            continue;
        const Node node{static_cast<pid_t>(pid.value_or(0)),
                        static_cast<unsigned>(parse_number(words[2]).value_or(0)),
                        static_cast<unsigned>(parse_number(words[3]).value_or(0))};
        if (!cluster.empty() && cluster != words[4]) continue;
        if (name != node_name(node.rank) && name != address_of(node.rank, 0)) continue;
        found.push_back(node);
        clusters.push_back(words[4]);
    }
    if (found.size() == 1) return found.front();
    if (found.empty())
        return failure(fmt::format(
            "no running cluster of yours has a host '{}'; hosts are node0, node1 and so on", name));
    return failure(fmt::format("several clusters have a {}: choose with --cluster {}", name,
                               join(clusters, ", ", " or ")));
}

int Node::visit(const std::function<int()>& work) const {
    const fs::path directory = fs::current_path();
    const std::vector<std::string> variables = strings_in(fmt::format("/proc/{}/environ", holder));
    if (join_namespace(holder, "user")) hand_down_capabilities();
    const bool needs_child = join_namespace(holder, "pid");
    // The mounts come last, because they bring another /proc.
    for (const char* kind : {"net", "uts", "ipc", "mnt"}) join_namespace(holder, kind);
    fs::current_path(directory);
    clearenv();
    for (const std::string& each : variables) {
        const std::size_t equals = each.find('=');
        setenv(each.substr(0, equals).c_str(), each.substr(equals + 1).c_str(), 1);
    }
    return needs_child ? run_in_child(work) : work();
}

bool shares_namespace(pid_t process, const char* kind) {
    std::error_code ignored;
    return fs::equivalent(namespace_path(process, kind), fmt::format("/proc/self/ns/{}", kind), ignored);
}

bool join_namespace(pid_t process, const char* kind) {
    if (shares_namespace(process, kind)) return false;
    must(setns(open_namespace(process, kind).get(), 0), "cannot enter the host");
    return true;
}

void hand_down_capabilities() {
    constexpr std::array wanted{CAP_NET_ADMIN, CAP_NET_RAW, CAP_SYS_ADMIN, CAP_SYS_CHROOT};
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    for (const int each : wanted) sets[0].inheritable |= 1U << each;
    // With any more, this process's files in /proc would be closed to those programs.
    sets[0].permitted = sets[0].effective = sets[0].inheritable;
    must(syscall(SYS_capset, &header, sets.data()), "cannot keep capabilities");
    for (const int each : wanted)
        must(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, each, 0, 0), "cannot keep capabilities");
}

}  // namespace weft::command::cluster
