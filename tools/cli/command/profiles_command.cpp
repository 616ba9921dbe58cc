// `weft profiles`: prints profiles side by side.
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "tools/cli/command/profile.hpp"
#include "tools/cli/command/subcommand.hpp"
#include "tools/cli/table.hpp"

namespace weft::command {
namespace {

struct Column {
    std::string name;
    SettingsFile file;
    Settings settings;
};

Result<Column, std::string> load_column(const std::string& name) {
    const auto file = load_profile(locate_profile(name));
    if (!file) return failure(file.error());
    const auto settings = settings_from(file->assignments);
    if (!settings) return failure(settings.error());
    return Column{log::printable(std::filesystem::path{name}.filename().native()), *file, *settings};
}

// A row for each setting that any of the profiles sets.
std::vector<TableRow> tabulate(const std::vector<Column>& columns) {
    std::vector<TableRow> rows{{"setting"}};
    for (const Column& column : columns) rows.front().push_back(column.name);
    for (const Setting& setting : setting_table()) {
        TableRow row{std::string{setting.key}};
        bool is_set = false;
        for (const Column& column : columns) {
            const bool in_doubt = column.file.unconfirmed.contains(row.front());
            is_set |=
                in_doubt || std::ranges::count(column.file.assignments, &setting, &Assignment::setting) > 0;
            row.push_back(setting.show(column.settings) + (in_doubt ? " ?" : ""));
        }
        if (is_set) rows.push_back(row);
    }
    return rows;
}

void print_notes(const std::vector<Column>& columns) {
    fmt::print("\nA ? marks what is unconfirmed. `weft profiles --show NAME` gives a profile's sources.\n\n");
    for (const Column& column : columns) {
        if (column.file.description.empty() && column.file.unconfirmed.empty()) continue;
        fmt::print("{}: {}\n", column.name, log::printable(column.file.description));
        for (const auto& [key, doubt] : column.file.unconfirmed)
            fmt::print("  ? {}: {}\n", key, log::printable(doubt));
    }
}

class ProfilesCommand : public Subcommand {
public:
    Usage usage() override {
        return {
            .options = {{"PROFILE", &names_, "The profiles to compare with the default. Without any, all.",
                         "NAME|FILE"},
                        {"--show", &shown_, "Print a built-in profile's TOML, to read or to copy.", "NAME"}}};
    }

    int run() override { return shown_.empty() ? compare() : show(); }

private:
    [[nodiscard]] int show() const {
        const auto profile = find_built_in_profile(shown_);
        if (!profile) return stop(exit_bad_usage, profile.error());
        fmt::print("{}", profile->toml);
        return 0;
    }

    int compare() {
        if (names_.empty()) {
            for (const BuiltInProfile& profile : built_in_profiles()) names_.emplace_back(profile.name);
        }
        std::erase(names_, "default");
        names_.insert(names_.begin(), "default");
        std::vector<Column> columns;
        for (const std::string& name : names_) {
            auto column = load_column(name);
            if (!column) return stop(exit_bad_usage, column.error());
            columns.push_back(std::move(*column));
        }
        fmt::print("{}", as_table(tabulate(columns)));
        print_notes(columns);
        return 0;
    }

    std::vector<std::string> names_;
    std::string shown_;
};

const Registration<ProfilesCommand> profiles_command{
    "profiles", "Compare the limits of the devices that weft can imitate."};

}  // namespace
}  // namespace weft::command
