// `weft complete -- WORD...`: tells the scripts of tools/cli/completion how the last word can go on.
//
// Each line is "word TEXT", "files", or "command N" if the words from the Nth on are another program's.
#include <fmt/core.h>

#include <algorithm>

#include "core/settings/setting_kinds.hpp"
#include "core/settings/setting_table.hpp"
#include "core/settings/spelling.hpp"
#include "tools/cli/command/profile.hpp"
#include "tools/cli/command/subcommand.hpp"

namespace weft::command {
namespace {

bool is_option(std::string_view word) { return word.starts_with('-'); }

const Option* option_with_value(const Usage& usage, std::string_view name) {
    for (const Option& option : usage.options) {
        if (!is_option(option.name) || std::holds_alternative<bool*>(option.target)) continue;
        if (std::ranges::count(split(option.name, ","), name) != 0) return &option;
    }
    return nullptr;
}

class CompleteCommand : public Subcommand {
public:
    Usage usage() override { return {.command = &words_}; }

    int run() override {
        if (words_.empty()) words_.emplace_back();
        if (words_.size() == 1) {
            offer_subcommands();
        } else if (const auto entry = subcommands().find(words_.front()); entry != subcommands().end()) {
            const auto subcommand = entry->second.make();
            offer_arguments(subcommand->usage());
        }
        return 0;
    }

private:
    void offer(const std::string& word) const {
        if (word.starts_with(words_.back())) fmt::print("word {}\n", word);
    }

    void offer_subcommands() const {
        if (is_option(words_.back())) {
            offer("--help");
            offer("--version");
        }
        for (const auto& [name, entry] : subcommands()) {
            if (entry.is_listed()) offer(name);
        }
    }

    void offer_profiles(const std::string& before) const {
        for (const BuiltInProfile& profile : built_in_profiles()) offer(before + std::string{profile.name});
    }

    void offer_settings(const std::string& before) const {
        for (const Setting& setting : setting_table()) {
            const std::string start = fmt::format("{}{}=", before, setting.key);
            if (!words_.back().starts_with(start)) {
                offer(start);
            } else if (setting.key == "profile") {
                offer_profiles(start);
            } else if (setting.accepts == kind::Switch::accepts()) {
                offer(start + "true");
                offer(start + "false");
            } else {
                for (const std::string& word : setting.words) offer(start + word);
            }
        }
    }

    // A value's name lists its forms: literal words in lower case, and placeholders in upper case.
    void offer_values(const Option& option, const std::string& before) const {
        for (const std::string_view form :
             split(option.value_name.empty() ? option.name : option.value_name, "|")) {
            if (option.name == "--set") {
                offer_settings(before);
            } else if (form == "FILE" || form == "DIR") {
                fmt::print("files\n");
            } else if (form == "NAME" && (option.name == "--profile" || words_.front() == "profiles")) {
                offer_profiles(before);
            } else if (std::ranges::none_of(form,
                                            [](char letter) { return letter >= 'A' && letter <= 'Z'; })) {
                offer(before + std::string{form});
            }
        }
    }

    void offer_options(const Usage& usage) const {
        const std::string& typed = words_.back();
        if (const std::size_t equals = typed.find('='); equals != std::string::npos) {
            const Option* option = option_with_value(usage, typed.substr(0, equals));
            if (option != nullptr) offer_values(*option, typed.substr(0, equals + 1));
            return;
        }
        offer("--help");
        for (const Option& option : usage.options) {
            if (is_option(option.name) && !option.help.empty())
                offer(std::string{split(option.name, ",").back()});
        }
    }

    void offer_arguments(const Usage& usage) const {
        const std::size_t last = words_.size() - 1;
        for (std::size_t at = 1; at <= last; ++at) {
            if (usage.command != nullptr && (!is_option(words_[at]) || (words_[at] == "--" && at < last))) {
                return fmt::print("command {}\n", words_[at] == "--" ? at + 2 : at + 1);
            }
            const Option* option = option_with_value(usage, words_[at]);
            if (option != nullptr && ++at == last) return offer_values(*option, "");
        }
        if (is_option(words_.back())) return offer_options(usage);
        for (const Option& option : usage.options) {
            if (!is_option(option.name)) offer_values(option, "");
        }
    }

    std::vector<std::string> words_;
};

const Registration<CompleteCommand> complete_command{"complete", ""};

}  // namespace
}  // namespace weft::command
