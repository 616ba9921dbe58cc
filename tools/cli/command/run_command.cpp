// `weft run`: becomes the user's program, with the device in its environment.
#include <fmt/core.h>

#include "tools/cli/command/launch.hpp"
#include "tools/cli/command/preloadable.hpp"
#include "tools/cli/command/processes.hpp"
#include "tools/cli/command/traffic_watch.hpp"

namespace weft::command {
namespace {

class RunCommand : public Subcommand {
public:
    Usage usage() override {
        Usage usage{.options = settings_.options(),
                    .footer = "Example: weft run rping -s -a 127.0.0.1",
                    .command = &command_};
        usage.options.push_back(TrafficWatch::option(requires_traffic_));
        return usage;
    }

    int run() override {
        if (command_.empty())
            return stop(exit_bad_usage, "`weft run` needs a command, as in `weft run ibv_devinfo`");
        auto launch = prepare_launch(settings_);
        if (!launch) return launch.error();
        // The command runs despite the warning, since it may only start the program that matters.
        if (launch->settings.log >= log::Level::warn) {
            if (const auto reason = why_not_preloadable(command_.front())) log::warn("{}", *reason);
        }

        if (!requires_traffic_) return become(command_, launch->variables);
        const TrafficWatch watch{launch->variables};
        const int status = run_in_child([&] { return become(command_, launch->variables); });
        return watch.conclude(status, launch->settings, true);
    }

private:
    SettingOptions settings_;
    bool requires_traffic_ = false;
    std::vector<std::string> command_;
};

const Registration<RunCommand> run_command{"run", "Run a program with the device weft0."};

}  // namespace
}  // namespace weft::command
