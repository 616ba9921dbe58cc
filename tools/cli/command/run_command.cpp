// `weft run`: becomes the user's program, with the device in its environment.
#include <fmt/core.h>

#include "tools/cli/command/launch.hpp"
#include "tools/cli/command/preloadable.hpp"

namespace weft::command {
namespace {

// These exit statuses are the shell's.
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
        const auto launch = prepare_launch(settings_);
        if (!launch) return launch.error();
        // The command runs despite the warning, since it may only start the program that matters.
        if (launch->settings.log >= log::Level::warn) {
            if (const auto reason = why_not_preloadable(command_.front())) log::warn("{}", *reason);
        }

        const std::errc error = execute(command_, launch->variables);
        return stop(error == std::errc::no_such_file_or_directory ? exit_not_found : exit_not_executable,
                    fmt::format("cannot run '{}': {}", command_.front(), log::describe(error)));
    }

private:
    SettingOptions settings_;
    std::vector<std::string> command_;
};

const Registration<RunCommand> run_command{"run", "Run a program with the device weft0."};

}  // namespace
}  // namespace weft::command
