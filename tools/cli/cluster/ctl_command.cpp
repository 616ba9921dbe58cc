// `weft ctl`: changes a running process, or all of one host of a cluster.
#include <fmt/core.h>

#include <climits>

#include "core/settings/devices.hpp"
#include "core/settings/quantity.hpp"
#include "core/settings/spelling.hpp"
#include "provider/host/host_changes.hpp"
#include "provider/host/stat_source.hpp"
#include "tools/cli/cluster/node.hpp"

namespace weft::command::cluster {
namespace {

using stats::Source;

Result<void, stats::Trouble> change_process(int pid, const std::string& text) {
    return Source::open(pid).and_then(
        [&](const std::unique_ptr<Source>& source) { return source->change(text); });
}

struct Outcome {
    unsigned changed = 0;
    std::vector<std::string> refusals;

    void change_this_host(const std::string& text) {
        for (const int pid : Source::find_all()) {
            if (!shares_namespace(pid, "net")) continue;
            const auto done = change_process(pid, text);
            if (done) ++changed;
            if (!done && !done.error().has_ended) refusals.push_back(done.error().text);
        }
    }
    [[nodiscard]] int status() const { return refusals.empty() ? 0 : stop(exit_failed, refusals.front()); }
};

// The cable is pulled at the switch, which the cluster's first process holds.
int switch_ports(const Node& node, const Change& change, const std::string& text) {
    const auto settings = settings_from(current_environment());
    if (!settings) return stop(exit_failed, settings.error());
    const std::vector<DeviceSpec> devices = devices_of(*settings);
    const auto named = std::ranges::find(devices, change.device, &DeviceSpec::name);
    if (!change.device.empty() && named == devices.end()) {
        return stop(exit_failed, fmt::format("{} has no device {}; its first is {}", node_name(node.rank),
                                             change.device, devices.front().name));
    }
    const auto here = Node::find(node_name(node.rank), "");  // Process IDs differ within the cluster.
    if (!here) return stop(exit_failed, here.error());
    const bool up = change.kind == Change::Kind::port_up;
    Outcome outcome;
    if (!up) outcome.change_this_host(text);
    for (unsigned rail = 0; rail < node.rails; ++rail) {
        if (named != devices.end() && !named->interface.empty() && named->interface != rail_name(rail))
            continue;
        join_namespace(1, "net");
        set_switch_port(node.rank, rail, up);
        join_namespace(here->holder, "net");
        await_carrier(rail, up);
    }
    if (up) outcome.change_this_host(text);
    return outcome.status();
}

class CtlCommand : public Subcommand {
public:
    Usage usage() override {
        return {
            .options = {{"TARGET", &target_, "A process ID from `weft stat`, or a host of a cluster.", ""},
                        {"CHANGE", &words_,
                         "port down [DEVICE], port up [DEVICE], cut QP|PEER, or set KEY=VALUE... for fault.* "
                         "and link.*",
                         ""},
                        Node::option(cluster_)},
            .footer = "Example: weft ctl node1 set link.delay=2ms"};
    }

    int run() override {
        if (words_.empty())
            return stop(exit_bad_usage,
                        "`weft ctl` needs a target and a change, as in `weft ctl node1 port down`");
        if (const std::uint64_t pid = parse_number(target_).value_or(0); pid != 0 && pid <= INT_MAX) {
            if (const auto change = Change::parse(text()); !change)
                return stop(exit_bad_usage, change.error());
            const auto done = change_process(static_cast<int>(pid), text());
            return done ? 0 : stop(exit_failed, done.error().text);
        }
        const auto node = Node::find(target_, cluster_);
        if (!node) return stop(exit_failed, node.error());
        return node->visit([&] { return change_host(*node); });
    }

private:
    [[nodiscard]] std::string text() const { return join(words_, "\t"); }

    [[nodiscard]] int change_host(const Node& node) const {
        Outcome outcome;
        if (const auto peer = Node::find(words_.back(), "");
            peer && words_.size() == 2 && words_[0] == "cut") {
            for (unsigned rail = 0; rail < node.rails; ++rail)
                outcome.change_this_host("cut\t" + address_of(peer->rank, rail));
            return status_of_cut(outcome);
        }
        const auto change = Change::parse(text());
        if (!change) return stop(exit_bad_usage, change.error());
        if (change->kind != Change::Kind::set && change->kind != Change::Kind::cut)
            return switch_ports(node, *change, text());
        if (change->kind == Change::Kind::set) {
            const auto recorded = host::record_change(current_environment(), text());
            if (!recorded) return stop(exit_failed, recorded.error());
        }
        outcome.change_this_host(text());
        return change->kind == Change::Kind::cut ? status_of_cut(outcome) : outcome.status();
    }

    [[nodiscard]] int status_of_cut(const Outcome& outcome) const {
        if (outcome.changed != 0) return 0;
        return stop(exit_failed, fmt::format("{} has no connected QP that '{}' names; `weft stat` lists them",
                                             target_, words_.back()));
    }

    std::string target_;
    std::vector<std::string> words_;
    std::string cluster_;
};

const Registration<CtlCommand> ctl_command{
    "ctl", "Take a port down, cut a connection or slow a link, while it runs."};

}  // namespace
}  // namespace weft::command::cluster
