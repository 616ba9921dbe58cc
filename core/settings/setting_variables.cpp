#include "core/settings/setting_variables.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "core/settings/spelling.hpp"

namespace weft {
namespace {

constexpr std::string_view prefix = "WEFT_";

// WEFT_FROM_FILES is "key=value;key=value;", with a backslash before any ';' or '\' within a value.
void pack(std::string& packed, std::string_view key, std::string_view value) {
    packed.append(key) += '=';
    for (const char letter : value) {
        if (letter == ';' || letter == '\\') packed += '\\';
        packed += letter;
    }
    packed += ';';
}

Environment unpack(std::string_view packed) {
    Environment entries;
    std::string entry;
    for (std::size_t i = 0; i < packed.size(); ++i) {
        if (packed[i] != ';') {
            if (packed[i] == '\\' && i + 1 < packed.size()) ++i;
            entry += packed[i];
            continue;
        }
        const std::size_t equals = entry.find('=');
        entries[entry.substr(0, equals)] = entry.substr(equals + 1);
        entry.clear();
    }
    return entries;
}

Result<Assignments, std::string> assignments_from_files(const Environment& environment) {
    Environment entries = unpack(value_of(environment, files_variable));
    for (const char* name : {profile_variable, config_variable}) {
        if (const std::string value = value_of(environment, name); value != value_of(entries, name)) {
            return failure(fmt::format(
                "{} was changed to '{}' after weft read its files; run `weft run` or `weft env` again", name,
                value));
        }
        entries.erase(name);
    }
    Assignments assignments;
    for (const auto& [key, text] : entries) {
        const auto setting = find_setting(key);
        if (!setting) return failure(fmt::format("{}: {}", files_variable, setting.error()));
        assignments.push_back({*setting, text, files_variable});
    }
    return assignments;
}

std::vector<std::string> known_variables() {
    std::vector<std::string> names{config_variable, files_variable, rank_variable, nodes_variable,
                                   ledger_variable};
    for (const Setting& setting : setting_table()) names.push_back(setting.variable());
    return names;
}

}  // namespace

Environment current_environment() {
    Environment environment;
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
        const std::string_view text = *entry;
        const std::size_t equals = text.find('=');
        if (equals != std::string_view::npos)
            environment.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
    return environment;
}

Environment current_or_saved_environment(const char* saved) {
    Environment environment = current_environment();
    if (environment.contains(files_variable)) return environment;
    for (std::string_view entry = saved; !entry.empty(); entry = entry.data() + entry.size() + 1) {
        const std::size_t equals = entry.find('=');
        environment.emplace(entry.substr(0, equals), entry.substr(equals + 1));
    }
    return environment;
}

std::string value_of(const Environment& environment, std::string_view name) {
    const auto found = environment.find(name);
    return found == environment.end() ? "" : found->second;
}

std::vector<std::string> unknown_variables(const Environment& environment) {
    const std::vector<std::string> known = known_variables();
    std::vector<std::string> unknown;
    for (const auto& [name, value] : environment) {
        if (!name.starts_with(prefix) || value.empty()) continue;
        if (std::ranges::find(known, name) == known.end()) unknown.push_back(name);
    }
    return unknown;
}

Result<Assignments, std::string> assignments_in(const Environment& environment) {
    // The environment is not weft's alone: WEFT_HOME may be the user's own. The prefix is left out of the
    // comparison, so that it does not count as likeness.
    std::vector<std::string> endings = known_variables();
    // The user's own WEFT_NODE or WEFT_RANKS is no misspelt setting.
    for (const char* name : {rank_variable, nodes_variable, ledger_variable}) std::erase(endings, name);
    for (std::string& name : endings) name.erase(0, prefix.size());
    for (const std::string& name : unknown_variables(environment)) {
        if (const auto guess = closest_word(name.substr(prefix.size()), endings)) {
            return failure(fmt::format("there is no setting {}; did you mean {}{}?", name, prefix, *guess));
        }
    }
    Assignments assignments;
    for (const Setting& setting : setting_table()) {
        const std::string text = value_of(environment, setting.variable());
        if (!text.empty()) assignments.push_back({&setting, text, setting.variable()});
    }
    return assignments;
}

Result<Settings, std::string> settings_from(const Assignments& assignments) {
    Settings settings;
    for (const auto& [setting, text, origin] : assignments) {
        const auto assigned = setting->assign(settings, text);
        if (!assigned) return failure(fmt::format("{}: {}", origin, assigned.error()));
    }
    const auto is_set = [&](std::string_view key) {
        return std::ranges::any_of(assignments,
                                   [&](const Assignment& each) { return each.setting->key == key; });
    };
    if (settings.strict && !is_set("mpa.redial")) settings.mpa.redial = {};
    if (settings.strict && !is_set("roce.redial")) settings.roce.redial = {};
    if (const auto checked = check_together(settings); !checked) return failure(checked.error());
    return settings;
}

Result<Settings, std::string> settings_from(const Environment& environment) {
    auto assignments = assignments_from_files(environment);
    if (!assignments) return failure(assignments.error());
    const auto variables = assignments_in(environment);
    if (!variables) return failure(variables.error());
    assignments->insert(assignments->end(), variables->begin(), variables->end());
    return settings_from(*assignments);
}

std::string pack_file_settings(const Assignments& assignments, const Environment& environment) {
    Environment entries;
    for (const Assignment& each : assignments) entries[std::string{each.setting->key}] = each.text;
    for (const char* name : {profile_variable, config_variable}) {
        if (const std::string value = value_of(environment, name); !value.empty()) entries[name] = value;
    }
    std::string packed;
    for (const auto& [key, text] : entries) pack(packed, key, text);
    return packed;
}

}  // namespace weft
