// `weft settings`: lists every setting, its value, and where that value came from.
#include <fmt/core.h>

#include "tools/cli/command/configuration.hpp"

namespace weft::command {
namespace {

void print_in_effect(const Configuration& configuration) {
    for (const Setting& setting : setting_table()) {
        std::string origin = "default";
        for (const Assignment& each : configuration.assignments) {
            if (each.setting == &setting) origin = each.origin;
        }
        fmt::print("{} = {}  ({})\n    {}\n    Takes {}.\n", setting.key,
                   setting.show(configuration.settings), log::printable(origin), setting.help,
                   setting.accepts);
    }
}

void print_markdown() {
    fmt::print("| Key | Default | Takes | Meaning |\n|---|---|---|---|\n");
    for (const Setting& setting : setting_table()) {
        const std::string value = setting.show(Settings{});
        fmt::print("| `{}` | {} | {} | {} |\n", setting.key, value.empty() ? "not set" : "`" + value + "`",
                   setting.accepts, setting.help);
    }
}

class SettingsCommand : public Subcommand {
public:
    Usage usage() override {
        Usage usage{.options = settings_.options(),
                    .footer =
                        "The setting a.b is also the variable WEFT_A_B and a key in a TOML file.\n"
                        "A flag beats the environment, which beats the file, which beats the profile."};
        usage.options.push_back(
            {"--markdown", &markdown_, "Print the table of defaults that the manual has."});
        return usage;
    }

    int run() override {
        const auto configuration = settings_.resolve(current_environment());
        if (!configuration) return stop(exit_bad_usage, configuration.error());
        if (markdown_) {
            print_markdown();
        } else {
            print_in_effect(*configuration);
        }
        return 0;
    }

private:
    SettingOptions settings_;
    bool markdown_ = false;
};

const Registration<SettingsCommand> settings_command{
    "settings", "List the settings, and the value that each would have."};

}  // namespace
}  // namespace weft::command
