// The options that choose settings, and the order among their sources: flag, environment, file, profile.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/settings/setting_variables.hpp"
#include "tools/cli/command/subcommand.hpp"

namespace weft::command {

struct Configuration {
    Settings settings;
    Assignments assignments;  // They are in rising order of precedence.
    Environment variables;    // The WEFT_ variables that give a provider these settings.
};

// This handles --protocol, --transport, --profile, --device, --check, --strict, --trace, --config and --set.
class SettingOptions {
public:
    std::vector<Option> options();
    [[nodiscard]] Result<Configuration, std::string> resolve(const Environment& environment) const;

private:
    [[nodiscard]] Result<Assignments, std::string> flags() const;

    std::map<std::string, std::string> shortcuts_;  // From a key to the value of the option of that name.
    std::vector<std::string> devices_;
    bool check_ = false;
    bool strict_ = false;
    std::string trace_;
    std::string config_;
    std::vector<std::string> sets_;
};

}  // namespace weft::command
