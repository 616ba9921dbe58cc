// `weft env`: prints the environment that `weft run` would set.
#include <fmt/core.h>

#include "tools/cli/command/launch.hpp"

namespace weft::command {
namespace {

std::string for_shell(const std::string& name, const std::string& value) {
    std::string quoted;
    for (const char letter : value) quoted += letter == '\'' ? "'\\''" : std::string{letter};
    return fmt::format("export {}='{}'\n", name, quoted);
}

// The quoting of EnvironmentFile= in systemd.exec(5).
std::string for_systemd(const std::string& name, const std::string& value) {
    std::string quoted;
    for (const char letter : value) {
        if (letter == '"' || letter == '\\' || letter == '`' || letter == '$') quoted += '\\';
        quoted += letter;
    }
    return fmt::format("{}=\"{}\"\n", name, quoted);
}

// Only the names are printed, which need no quoting: mpirun takes each value from its own environment.
std::string for_mpirun(const std::string& name, const std::string& /*value*/) { return "-x " + name + "\n"; }

class EnvCommand : public Subcommand {
public:
    Usage usage() override {
        Usage usage{.options = settings_.options(), .footer = "Example: eval \"$(weft env)\""};
        usage.options.push_back(
            {"--format", &format_,
             "Exports (the default), an EnvironmentFile, or options that pass them to other hosts.",
             "shell|systemd|mpirun"});
        return usage;
    }

    int run() override {
        const std::map<std::string, decltype(&for_shell)> formats{
            {"shell", for_shell}, {"systemd", for_systemd}, {"mpirun", for_mpirun}};
        const auto format = formats.find(format_);
        if (format == formats.end()) {
            return stop(exit_bad_usage,
                        fmt::format("--format cannot be '{}': it takes shell, systemd or mpirun", format_));
        }
        const auto launch = prepare_launch(settings_);
        if (!launch) return launch.error();

        for (const auto& [name, value] : launch->variables) fmt::print("{}", format->second(name, value));
        return 0;
    }

private:
    SettingOptions settings_;
    std::string format_ = "shell";
};

const Registration<EnvCommand> env_command{
    "env", "Print the exports that give a shell, a service or mpirun the device."};

}  // namespace
}  // namespace weft::command
