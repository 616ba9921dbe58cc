#include "tools/cli/command/configuration.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "core/settings/spelling.hpp"
#include "tools/cli/command/profile.hpp"

namespace weft::command {
namespace {

void append(Assignments& to, const Assignments& more) { to.insert(to.end(), more.begin(), more.end()); }

const Assignment* last_to_set(const Assignments& assignments, std::string_view key) {
    const Assignment* last = nullptr;
    for (const Assignment& each : assignments) {
        if (each.setting->key == key) last = &each;
    }
    return last;
}

// Returns the environment's assignments, then the flags'.
Result<Assignments, std::string> above_files(Environment environment, const Assignments& flags) {
    for (const Assignment& flag : flags) environment.erase(flag.setting->variable());
    auto assignments = assignments_in(environment);
    if (!assignments) return assignments;
    append(*assignments, flags);
    for (Assignment& each : *assignments) {
        if (each.setting->key == "profile") each.text = locate_profile(each.text);
    }
    return assignments;
}

// Returns the profile's assignments, then the file's.
Result<Assignments, std::string> from_files(const std::string& config, const Assignments& above) {
    const auto file = config.empty() ? SettingsFile{} : load_file(config);
    if (!file) return failure(file.error());
    const Assignment* choice = last_to_set(above, "profile");
    if (choice == nullptr) choice = last_to_set(file->assignments, "profile");
    if (choice == nullptr || choice->text.empty()) return file->assignments;

    auto profile = load_profile(choice->text);
    if (!profile) return failure(fmt::format("{}: {}", choice->origin, profile.error()));
    append(profile->assignments, file->assignments);
    return profile->assignments;
}

}  // namespace

std::vector<Option> SettingOptions::options() {
    std::vector<Option> options;
    for (const std::string key : {"protocol", "transport", "profile"}) {
        const Setting& setting = *find_setting(key).value();
        const std::string values = setting.words.empty() ? "NAME|FILE" : join(setting.words, "|");
        options.push_back({"--" + key, &shortcuts_[key], std::string{setting.help}, values});
    }
    options.push_back(
        {"--device", &devices_, "One of the devices that the program sees.", "NAME[:PROTOCOL][@INTERFACE]"});
    options.push_back({"--check", &check_, "Report the program's mistakes with verbs.", ""});
    options.push_back(
        {"--strict", &strict_, "Be the least forgiving card that the specifications allow.", ""});
    options.push_back({"--trace", &trace_, "Record packets and verbs events, as pcapng.", "FILE"});
    options.push_back({"--config", &config_, "A TOML file of settings.", "FILE"});
    options.push_back({"--set", &sets_, "One setting. `weft settings` lists them.", "KEY=VALUE"});
    return options;
}

Result<Assignments, std::string> SettingOptions::flags() const {
    Assignments flags;
    for (const auto& [key, text] : shortcuts_) {
        if (!text.empty()) flags.push_back({find_setting(key).value(), text, "--" + key});
    }
    if (!devices_.empty()) flags.push_back({find_setting("device").value(), join(devices_, ","), "--device"});
    if (check_) flags.push_back({find_setting("check.enabled").value(), "on", "--check"});
    if (strict_) flags.push_back({find_setting("strict").value(), "on", "--strict"});
    if (!trace_.empty()) flags.push_back({find_setting("trace.file").value(), trace_, "--trace"});
    for (const std::string_view set : sets_) {
        const std::size_t equals = set.find('=');
        if (equals == std::string_view::npos)
            return failure(fmt::format("--set takes KEY=VALUE, not '{}'", set));
        const auto setting = find_setting(trim(set.substr(0, equals)));
        if (!setting) return failure("--set: " + setting.error());
        flags.push_back({*setting, std::string{trim(set.substr(equals + 1))}, "--set"});
    }
    return flags;
}

Result<Configuration, std::string> SettingOptions::resolve(const Environment& environment) const {
    const auto above =
        flags().and_then([&](const Assignments& given) { return above_files(environment, given); });
    if (!above) return failure(above.error());
    const std::string config = config_.empty() ? value_of(environment, config_variable) : config_;
    auto beneath = from_files(config, *above);
    if (!beneath) return failure(beneath.error());

    Configuration configuration{.assignments = *beneath};
    append(configuration.assignments, *above);
    const auto settings = settings_from(configuration.assignments);
    if (!settings) return failure(settings.error());
    configuration.settings = *settings;

    Environment& variables = configuration.variables;
    for (const Assignment& each : *above) {
        variables[each.setting->variable()] = each.text;
        // An empty variable counts as not set, and would let the file's value through.
        if (each.text.empty()) beneath->push_back(each);
    }
    if (!config.empty()) variables[config_variable] = std::filesystem::absolute(config);
    variables[files_variable] = pack_file_settings(*beneath, variables);

    for (const std::string& name : unknown_variables(environment)) {
        if (settings->log >= log::Level::warn)
            log::warn("{} is not a setting, and has no effect on weft", name);
    }
    return configuration;
}

}  // namespace weft::command
