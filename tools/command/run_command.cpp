// `weft run`: becomes the user's program, with the device in its environment.
#include <fmt/core.h>

#include "tools/command/launch.hpp"
#include "tools/command/preloadable.hpp"
#include "tools/command/trace_file.hpp"

namespace weft::command {
namespace {

// As in the shell.
constexpr int exit_not_executable = 126;
constexpr int exit_not_found = 127;

class RunCommand : public Subcommand {
public:
    Usage usage() override {
        return {.options = settings_.options(),
                .footer = "Example: weft run rping -s -a 127.0.0.1",
                .command = &command_};
    }

    int run() override {
        if (command_.empty())
            return stop(exit_bad_usage, "`weft run` needs a command, as in `weft run ibv_devinfo`");
        const Environment environment = current_environment();
        auto configuration = settings_.resolve(environment);
        if (!configuration) return stop(exit_bad_usage, configuration.error());
        if (const auto prepared = prepare_trace(*configuration, environment); !prepared)
            return stop(exit_bad_usage, prepared.error());
        const auto variables = launch_variables(*configuration, environment);
        if (!variables) return stop(exit_failed, variables.error());
        // It runs all the same: it may only start the program that matters.
        if (configuration->settings.log >= log::Level::warn) {
            if (const auto reason = why_not_preloadable(command_.front())) log::warn("{}", *reason);
        }

        const std::errc error = execute(command_, *variables);
        return stop(error == std::errc::no_such_file_or_directory ? exit_not_found : exit_not_executable,
                    fmt::format("cannot run '{}': {}", command_.front(), log::describe(error)));
    }

private:
    SettingOptions settings_;
    std::vector<std::string> command_;
};

const Registration<RunCommand> registration{"run", "Run a program with the device weft0."};

}  // namespace
}  // namespace weft::command
