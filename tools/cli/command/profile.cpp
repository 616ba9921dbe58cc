#include "tools/cli/command/profile.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "core/settings/spelling.hpp"

namespace weft::command {
namespace {

namespace fs = std::filesystem;

constexpr auto built_in = std::to_array<BuiltInProfile>({
#include "tools/cli/built_in_profiles.inc"
});

bool sets_profile(const Assignment& assignment) { return assignment.setting->key == "profile"; }

Result<SettingsFile, std::string> load_alone(const std::string& name) {
    if (name.starts_with('/')) return load_file(name);
    const auto profile = find_built_in_profile(name);
    if (!profile) return failure(profile.error());
    return parse_settings_file(profile->toml, fmt::format("{}.toml", profile->name));
}

void put_beneath(SettingsFile& profile, SettingsFile base) {
    for (const Assignment& own : profile.assignments) base.unconfirmed.erase(std::string{own.setting->key});
    profile.unconfirmed.merge(base.unconfirmed);
    profile.assignments.insert(profile.assignments.begin(), base.assignments.begin(), base.assignments.end());
}

}  // namespace

std::span<const BuiltInProfile> built_in_profiles() { return built_in; }

Result<BuiltInProfile, std::string> find_built_in_profile(const std::string& name) {
    std::vector<std::string> names;
    for (const BuiltInProfile& profile : built_in) {
        if (same_word(name, profile.name)) return profile;
        names.emplace_back(profile.name);
    }
    return failure(fmt::format("there is no profile '{}': it takes a file, {}{}", name,
                               join(names, ", ", " or "), did_you_mean(name, names)));
}

std::string locate_profile(const std::string& name, const std::string& relative_to) {
    if (const auto profile = find_built_in_profile(name)) return std::string{profile->name};
    std::error_code ignored;
    const fs::path path = fs::absolute(fs::path{relative_to} / name, ignored);
    const bool is_file = name.find_first_of("/.") != std::string::npos || fs::is_regular_file(path, ignored);
    if (!is_file) return name;
    // The link behind a pipe, such as /dev/stdin, leads to no path.
    const fs::path plain = fs::canonical(path, ignored);
    return plain.empty() ? path.lexically_normal() : plain;
}

Result<SettingsFile, std::string> load_file(const std::string& path) {
    auto file = read_settings_file(path);
    if (!file) return file;
    for (Assignment& each : file->assignments) {
        if (sets_profile(each)) each.text = locate_profile(each.text, fs::path{path}.parent_path());
    }
    return file;
}

Result<SettingsFile, std::string> load_profile(const std::string& located_name) {
    auto profile = load_alone(located_name);
    std::vector<std::string> chain{located_name};
    while (profile) {
        const auto link = std::ranges::find_if(profile->assignments, sets_profile);
        if (link == profile->assignments.end()) break;
        const Assignment base_name = *link;
        profile->assignments.erase(link);
        if (std::ranges::find(chain, base_name.text) != chain.end()) {
            return failure(fmt::format("{}: profile {} builds on itself", base_name.origin, base_name.text));
        }
        chain.push_back(base_name.text);
        auto base = load_alone(base_name.text);
        if (!base) return failure(fmt::format("{}: {}", base_name.origin, base.error()));
        put_beneath(*profile, std::move(*base));
    }
    return profile;
}

}  // namespace weft::command
