#include "tools/cli/cluster/hosts.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include "core/settings/spelling.hpp"
#include "provider/host/private_directory.hpp"
#include "tools/cli/command/launch.hpp"
#include "tools/cli/command/processes.hpp"

namespace weft::command::cluster {
namespace {

namespace fs = std::filesystem;

void need_privilege(bool has_worked, const char* step) {
    if (has_worked) return;
    throw std::runtime_error{fmt::format(
        "a cluster needs user namespaces or root, and cannot {} ({}): use sudo, or raise the sysctl "
        "user.max_user_namespaces, set kernel.unprivileged_userns_clone=1 on Debian or "
        "kernel.apparmor_restrict_unprivileged_userns=0 on Ubuntu, or give a container --privileged",
        step, log::describe(std::errc{errno}))};
}

void mount_new(const char* type, const fs::path& place, const char* options = nullptr) {
    need_privilege(mount(type, place.c_str(), type, MS_NOSUID | MS_NODEV, options) == 0, "mount its files");
}

bool write_file(const fs::path& path, const std::string& text) {
    return static_cast<bool>(std::ofstream{path} << text << std::flush);
}

// Launchers find the hosts in a file, and reach them through an ssh of our own. Every host has the same
// cores, so ranks that were bound would all take the first.
void prepare_launchers(Shape shape, const fs::path& directory, Environment& variables) {
    std::string names;
    for (unsigned rank = 0; rank < shape.nodes; ++rank) names += node_name(rank) + '\n';
    const fs::path programs = directory / "bin";
    fs::create_directory(programs);
    fs::create_symlink(fs::read_symlink("/proc/self/exe"), programs / "weft");
    write_file(directory / "nodes", names);
    write_file(programs / "ssh", "#!/bin/sh\nexec \"${0%/*}/weft\" cluster exec \"$@\"\n");
    fs::permissions(programs / "ssh", fs::perms::owner_all);

    const Environment environment = current_environment();
    variables["PATH"] = programs.native() + ':' + value_of(environment, "PATH");
    for (const auto& [name, value] : Environment{{"HYDRA_HOST_FILE", directory / "nodes"},
                                                 {"OMPI_MCA_orte_default_hostfile", directory / "nodes"},
                                                 {"OMPI_MCA_rmaps_base_mapping_policy", "node"},
                                                 {"OMPI_MCA_hwloc_base_binding_policy", "none"},
                                                 {"PRTE_MCA_prte_default_hostfile", directory / "nodes"},
                                                 {"PRTE_MCA_rmaps_default_mapping_policy", "node"},
                                                 {"PRTE_MCA_hwloc_default_binding_policy", "none"}}) {
        if (!environment.contains(name)) variables[name] = value;
    }
}

// It stops once to have its interfaces plugged in, and the holder stops when all is ready.
int become_host(Shape shape, unsigned rank, Configuration configuration, pid_t owner) {
    setsid();
    need_privilege(unshare(CLONE_NEWNET | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWNS) == 0, "make a host");
    const std::string name = node_name(rank);
    must(sethostname(name.data(), name.size()), "cannot name " + name);
    mount_new("sysfs", "/sys");
    (void)raise(SIGSTOP);
    configure_host(shape, rank);
    configuration.variables[rank_variable] = std::to_string(rank);
    const auto variables = launch_variables(configuration, current_environment());
    if (!variables) return stop(exit_failed, variables.error());
    return become({"/proc/self/exe", holder_subcommand, std::to_string(rank), std::to_string(shape.rails),
                   std::to_string(owner)},
                  *variables);
}

void await_stop(pid_t holder) {
    int status = 0;
    if (waitpid(holder, &status, WUNTRACED) != holder || !WIFSTOPPED(status))
        _exit(exit_failed);  // It has said why.
}

class Holder : public Subcommand {
public:
    Usage usage() override { return {.command = &words_}; }
    int run() override {
        (void)raise(SIGSTOP);
        for (;;) pause();
    }

private:
    std::vector<std::string> words_;
};

const Registration<Holder> holder_command{holder_subcommand, ""};

}  // namespace

void isolate() {
    constexpr int kinds = CLONE_NEWPID | CLONE_NEWNET;
    if (unshare(kinds) == 0) return;
    const uid_t user = geteuid();
    const gid_t group = getegid();
    need_privilege(unshare(CLONE_NEWUSER | kinds) == 0 && write_file("/proc/self/setgroups", "deny") &&
                       write_file("/proc/self/uid_map", fmt::format("{0} {0} 1", user)) &&
                       write_file("/proc/self/gid_map", fmt::format("{0} {0} 1", group)),
                   "make its namespaces");
    hand_down_capabilities();
}

void mount_own_files() {
    need_privilege(unshare(CLONE_NEWNS) == 0 && mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) == 0,
                   "mount its files");
    mount_new("proc", "/proc");
}

std::vector<Node> make_hosts(Shape shape, Configuration configuration, pid_t owner) {
    const auto directory = host::private_directory(current_environment());
    if (!directory) throw std::runtime_error{directory.error()};
    mount_new("tmpfs", *directory, "mode=0700");
    write_file(*directory / "hosts", hosts_file(shape));
    need_privilege(mount((*directory / "hosts").c_str(), "/etc/hosts", nullptr, MS_BIND, nullptr) == 0,
                   "replace /etc/hosts");

    prepare_launchers(shape, *directory, configuration.variables);
    configuration.variables[nodes_variable] = std::to_string(shape.nodes);
    if (configuration.settings.device.empty()) {
        std::vector<std::string> devices(shape.rails);
        for (unsigned rail = 0; rail < shape.rails; ++rail)
            devices[rail] = fmt::format("weft{}@{}", rail, rail_name(rail));
        configuration.variables["WEFT_DEVICE"] = configuration.settings.device = join(devices, ",");
    }

    std::vector<pid_t> holders;
    std::vector<Node> nodes;
    for (unsigned rank = 0; rank < shape.nodes; ++rank) {
        holders.push_back(start_child([&] { return become_host(shape, rank, configuration, owner); }));
        nodes.push_back({holders.back(), rank, shape.rails});
        await_stop(holders.back());
    }
    build_switches(shape, holders);
    for (const pid_t holder : holders) kill(holder, SIGCONT);
    for (const pid_t holder : holders) await_stop(holder);
    return nodes;
}

}  // namespace weft::command::cluster
