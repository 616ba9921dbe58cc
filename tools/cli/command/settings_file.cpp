#include "tools/cli/command/settings_file.hpp"

#include <fmt/core.h>
#include <toml++/toml.h>

#include <algorithm>
#include <cstdio>
#include <memory>

#include "core/settings/spelling.hpp"

namespace weft::command {
namespace {

using Outcome = Result<void, std::string>;

constexpr std::size_t largest_file = 1 << 20;
// Each dot of a key nests a table, and toml++ 3.3 recurses through them with no limit.
constexpr std::size_t most_dots = 10'000;

std::string_view line_of(std::string_view text, std::size_t number) {
    for (; number > 1; --number) text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
    return text.substr(0, text.find('\n'));
}

// People write `max_mr_size = 128GiB` and `poller = epoll`, where TOML wants quotes. Adds them to that line.
bool quote_bare_value(std::string& text, std::size_t line_number) {
    std::string_view line = line_of(text, line_number);
    line = line.substr(0, line.find('#'));
    const std::size_t equals = line.find('=');
    if (equals == std::string_view::npos) return false;
    const std::string_view value = trim(line.substr(equals + 1));
    if (value.empty() || value.find_first_of("\"'[]{}") != std::string_view::npos) return false;
    text.replace(static_cast<std::size_t>(value.data() - text.data()), value.size(),
                 fmt::format("'{}'", value));
    return true;
}

// Returns the length of the TOML string that `text` starts with.
std::size_t length_of_string(std::string_view text) {
    const bool is_long = text.starts_with("'''") || text.starts_with(R"(""")");
    const std::string_view quotes = text.substr(0, is_long ? 3 : 1);
    std::size_t at = quotes.size();
    while (at < text.size() && !text.substr(at).starts_with(quotes)) {
        at += text[0] == '"' && text[at] == '\\' ? 2U : 1U;
    }
    // A multi-line string may end with quotes of its own.
    return std::min(is_long ? text.find_first_not_of(text[0], at) : at + 1, text.size());
}

std::size_t dots_outside_strings_and_comments(std::string_view text) {
    std::size_t dots = 0;
    while (!text.empty()) {
        std::size_t length = 1;
        if (text[0] == '.') ++dots;
        if (text[0] == '#') length = std::min(text.find('\n'), text.size());
        if (text[0] == '"' || text[0] == '\'') length = length_of_string(text);
        text.remove_prefix(length);
    }
    return dots;
}

Result<toml::table, std::string> parse_toml(std::string_view original, const std::string& name) {
    if (original.find('\0') != std::string_view::npos) {
        return failure(fmt::format("{} is UTF-16, or not text at all; save it as UTF-8", name));
    }
    if (dots_outside_strings_and_comments(original) > most_dots) {
        return failure(fmt::format("{} has more than {} dots in its keys, too many for a file of settings",
                                   name, most_dots));
    }
    std::string text{original};
    for (std::size_t repairs = 0;; ++repairs) {
        try {
            return toml::parse(text);
        } catch (const toml::parse_error& error) {
            const std::size_t line = error.source().begin.line;
            if (repairs < setting_table().size() && quote_bare_value(text, line)) continue;
            constexpr std::size_t most_shown = 80;
            return failure(fmt::format("{}:{}: cannot read `{}`: {}", name, line,
                                       trim(line_of(original, line)).substr(0, most_shown),
                                       error.description()));
        }
    }
}

// A value as it would be typed after --set. A list is joined by commas.
std::optional<std::string> scalar_text(const toml::node& node) {
    if (const auto* text = node.as_string()) return text->get();
    if (const auto* number = node.as_integer()) return std::to_string(number->get());
    if (const auto* number = node.as_floating_point()) {
        const std::string text = fmt::format("{}", number->get());
        return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
    }
    if (const auto* flag = node.as_boolean()) return flag->get() ? "true" : "false";
    return std::nullopt;
}

std::optional<std::vector<std::string>> texts_of(const toml::node& node) {
    if (const auto text = scalar_text(node)) return std::vector{*text};
    const toml::array* list = node.as_array();
    if (list == nullptr) return std::nullopt;
    std::vector<std::string> texts;
    for (const toml::node& item : *list) {
        const auto text = scalar_text(item);
        if (!text) return std::nullopt;
        texts.push_back(*text);
    }
    return texts;
}

struct Entry {
    std::string key;  // The key includes its tables' names, as in "mpa.crc".
    std::size_t line;
    const toml::node* value;
};

std::vector<Entry> entries_by_line(const toml::table& root) {
    std::vector<Entry> entries;
    std::vector<std::pair<std::string, const toml::table*>> tables{{"", &root}};
    while (!tables.empty()) {
        const auto [prefix, table] = tables.back();
        tables.pop_back();
        for (const auto& [name, value] : *table) {
            const std::string key = prefix + std::string{name.str()};
            if (value.is_table()) {
                tables.emplace_back(key + ".", value.as_table());
            } else {
                entries.push_back({key, value.source().begin.line, &value});
            }
        }
    }
    std::ranges::stable_sort(entries, {}, &Entry::line);
    return entries;
}

Outcome read_about(SettingsFile& file, const std::string& key, const std::vector<std::string>& texts) {
    constexpr std::string_view doubt = "about.unconfirmed.";
    if (key == "about.description") {
        file.description = join(texts, " ");
    } else if (key == "about.sources") {
        file.sources = texts;
    } else if (key.starts_with(doubt)) {
        const auto setting = find_setting(key.substr(doubt.size()));
        if (!setting) return failure(setting.error());
        file.unconfirmed[key.substr(doubt.size())] = join(texts, " ");
    } else {
        return failure(
            fmt::format("there is no key '{}': [about] has description, sources and a table, unconfirmed. "
                        "Settings go above it",
                        key));
    }
    return {};
}

Outcome read_entry(SettingsFile& file, const Entry& entry, const std::string& origin) {
    const auto texts = texts_of(*entry.value);
    if (!texts)
        return failure(fmt::format("{} must be text, a number, true, false or a list of them", entry.key));
    if (entry.key.starts_with("about.")) return read_about(file, entry.key, *texts);

    const auto setting = find_setting(entry.key);
    if (!setting) return failure(setting.error());
    const std::string text = texts->empty() ? "none" : join(*texts, ",");
    file.assignments.push_back({*setting, text, origin});
    Settings scratch;
    return (*setting)->assign(scratch, text);
}

}  // namespace

Result<SettingsFile, std::string> parse_settings_file(std::string_view text, const std::string& name) {
    const auto root = parse_toml(text, name);
    if (!root) return failure(root.error());
    SettingsFile file;
    for (const Entry& entry : entries_by_line(*root)) {
        const std::string origin = fmt::format("{}:{}", name, entry.line);
        const Outcome read = read_entry(file, entry, origin);
        if (!read) return failure(fmt::format("{}: {}", origin, read.error()));
    }
    return file;
}

Result<SettingsFile, std::string> read_settings_file(const std::string& path) {
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream{std::fopen(path.c_str(), "re"), std::fclose};
    std::string text(largest_file + 1, '\0');
    if (stream) text.resize(std::fread(text.data(), 1, text.size(), stream.get()));
    if (!stream || std::ferror(stream.get()) != 0) {
        return failure(fmt::format("cannot read {}: {}", path, log::describe(std::errc{errno})));
    }
    if (text.size() > largest_file)
        return failure(fmt::format("{} is too large to be a file of settings", path));
    return parse_settings_file(text, path);
}

}  // namespace weft::command
