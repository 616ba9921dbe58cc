// `weft cluster`: runs a command on simulated hosts, and `weft cluster exec` on one of them.
#include <fmt/core.h>

#include "core/settings/quantity.hpp"
#include "core/settings/spelling.hpp"
#include "tools/cli/cluster/hosts.hpp"
#include "tools/cli/cluster/jobs.hpp"
#include "tools/cli/command/launch.hpp"
#include "tools/cli/command/processes.hpp"
#include "tools/cli/command/traffic_watch.hpp"

namespace weft::command::cluster {
namespace {

Result<unsigned, int> count_in(const std::string& text, const char* option, unsigned most) {
    const std::uint64_t count = parse_number(text).value_or(0);
    if (count != 0 && count <= most) return static_cast<unsigned>(count);
    return failure(stop(exit_bad_usage, fmt::format("{} takes 1 to {}, not '{}'", option, most, text)));
}

// Launchers pass ssh's options, of which these have an argument.
std::span<const std::string> without_ssh_options(std::span<const std::string> words) {
    while (!words.empty() && words.front().starts_with('-')) {
        const bool has_argument =
            words.size() > 1 && words.front().size() == 2 &&
            std::string_view{"bcDEeFIiJLlmOopRSWw"}.find(words.front()[1]) != std::string_view::npos;
        words = words.subspan(has_argument ? 2 : 1);
    }
    return words;
}

class ClusterCommand : public Subcommand {
public:
    Usage usage() override {
        Usage usage{
            .options = {{"-n,--nodes", &nodes_, "The number of hosts.", "N"},
                        {"--rails", &rails_, "The networks between them, each with a device: 1.", "R"},
                        {"--launch", &is_launcher_, "Run the command on node0 only, such as mpirun.", ""},
                        TrafficWatch::option(requires_traffic_),
                        Node::option(cluster_)},
            .footer =
                "Example: weft cluster -n 4 --launch -- mpirun ./program\n"
                "`weft cluster exec NODE COMMAND...` runs a command on a host, as ssh would.",
            .command = &command_};
        for (Option& option : settings_.options()) usage.options.push_back(std::move(option));
        return usage;
    }

    int run() override {
        if (nodes_.empty() && !command_.empty() && command_.front() == "exec") return run_on_node();
        if (nodes_.empty() || command_.empty())
            return stop(exit_bad_usage,
                        "`weft cluster` needs -n and a command, as in `weft cluster -n 2 ibv_devinfo`");
        const auto nodes = count_in(nodes_, "-n", Shape::most_nodes);
        if (!nodes) return nodes.error();
        const auto rails = count_in(rails_, "--rails", Shape::most_rails);
        if (!rails) return rails.error();
        auto configuration = prepare_settings(settings_);
        if (!configuration) return configuration.error();
        if (configuration->settings.transport == TransportKind::dpdk)
            return stop(exit_bad_usage, "a cluster's hosts have no DPDK port: use --transport auto");

        const pid_t owner = getpid();
        isolate();
        return run_in_child([&] {
            // The first process of a PID namespace would never hear of a signal that it has not blocked.
            const sigset_t signals = supervised_signals();
            pthread_sigmask(SIG_BLOCK, &signals, nullptr);
            mount_own_files();
            const TrafficWatch watch{configuration->variables};
            const std::vector<Node> hosts = make_hosts({*nodes, *rails}, *configuration, owner);
            const int status = run_jobs(std::span{hosts}.first(is_launcher_ ? 1 : hosts.size()), command_);
            return watch.conclude(status, configuration->settings, requires_traffic_);
        });
    }

private:
    // As with ssh, a shell gets the words. After `--` they are the program's exact arguments.
    [[nodiscard]] int run_on_node() const {
        const std::span<const std::string> words = without_ssh_options(std::span{command_}.subspan(1));
        if (words.empty())
            return stop(exit_bad_usage,
                        "`weft cluster exec` needs a host, as in `weft cluster exec node1 hostname`");
        const auto node = Node::find(words[0].substr(words[0].find('@') + 1), cluster_);
        if (!node) return stop(exit_failed, node.error());
        std::vector<std::string> command{"sh"};
        if (words.size() > 2 && words[1] == "--") {
            command.assign(words.begin() + 2, words.end());
        } else if (words.size() > 1) {
            command.insert(command.end(), {"-c", join(words.subspan(1), " ")});
        }
        return node->visit([&] { return become(command, {}); });
    }

    SettingOptions settings_;
    std::string nodes_;
    std::string rails_ = "1";
    std::string cluster_;
    bool is_launcher_ = false;
    bool requires_traffic_ = false;
    std::vector<std::string> command_;
};

const Registration<ClusterCommand> cluster_command{"cluster", "Run a program on several simulated hosts."};

}  // namespace
}  // namespace weft::command::cluster
