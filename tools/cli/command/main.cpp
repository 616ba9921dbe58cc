// The `weft` command: picks the subcommand, and reads its options.
#include <fmt/core.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cstdio>

#include "core/settings/spelling.hpp"
#include "tools/cli/command/subcommand.hpp"

namespace weft::command {
namespace {

void print_overview(std::FILE* stream) {
    fmt::print(stream, "weft is a software RDMA device.\n\nUsage: weft SUBCOMMAND [OPTIONS]\n\n");
    for (const auto& [name, entry] : subcommands()) {
        if (entry.is_listed()) fmt::print(stream, "  {:<10}{}\n", name, entry.summary);
    }
    fmt::print(stream,
               "\n`weft SUBCOMMAND --help` lists its options. `weft --version` prints the version.\n");
}

CLI::Option* declare(CLI::App& app, const Option& option) {
    if (bool* const* flag = std::get_if<bool*>(&option.target)) {
        return app.add_flag(option.name, **flag, option.help);
    }
    if (std::string* const* value = std::get_if<std::string*>(&option.target)) {
        return app.add_option(option.name, **value, option.help)->type_name(option.value_name)->take_last();
    }
    return app.add_option(option.name, *std::get<std::vector<std::string>*>(option.target), option.help)
        ->type_name(option.value_name)
        ->allow_extra_args(!option.name.starts_with('-'));
}

int refuse_argument(const std::string& name, const Usage& usage, const std::string& argument) {
    std::vector<std::string> known{"--help"};
    for (const Option& option : usage.options) {
        if (option.name.starts_with('-') && !option.help.empty())
            known.emplace_back(split(option.name, ",").back());
    }
    std::string advice = did_you_mean(argument.substr(0, argument.find('=')), known);
    if (advice.empty()) advice = fmt::format("; see `weft {} --help`", name);
    return stop(exit_bad_usage, fmt::format("`weft {}` does not take '{}'{}", name, argument, advice));
}

int run_subcommand(const std::string& name, const RegisteredSubcommand& entry, int argc, char** argv) {
    const auto subcommand = entry.make();
    const Usage usage = subcommand->usage();
    CLI::App app{entry.summary, "weft " + name};
    app.footer(usage.footer)->allow_extras()->prefix_command(usage.command != nullptr);
    for (const Option& option : usage.options) {
        CLI::Option* declared = declare(app, option);
        if (option.help.empty()) declared->group("");
    }
    try {
        app.parse(argc, argv);
    } catch (const CLI::CallForHelp&) {
        std::string help = app.help();
        if (usage.command != nullptr) help.insert(help.find('\n', help.find("Usage:")), " [--] COMMAND...");
        fmt::print("{}", help);
        return 0;
    } catch (const CLI::ParseError& error) {
        return stop(exit_bad_usage, fmt::format("{}; see `weft {} --help`", error.what(), name));
    }

    std::vector<std::string> rest = app.remaining();
    const bool options_ended = !rest.empty() && rest.front() == "--";
    if (options_ended) rest.erase(rest.begin());
    if (!rest.empty() && (usage.command == nullptr || (!options_ended && rest.front().starts_with('-')))) {
        return refuse_argument(name, usage, rest.front());
    }
    if (usage.command != nullptr) *usage.command = rest;
    return subcommand->run();
}

int dispatch(int argc, char** argv) {
    if (argc < 2) {
        print_overview(stderr);
        return exit_bad_usage;
    }
    const std::string word = argv[1];
    if (word == "--help" || word == "-h" || word == "help") {
        print_overview(stdout);
        return 0;
    }
    if (word == "--version") {
        fmt::print("weft {}\n", WEFT_VERSION);
        return 0;
    }
    std::vector<std::string> known{"--help", "--version"};
    for (const auto& [name, entry] : subcommands()) {
        if (name == word) return run_subcommand(name, entry, argc - 1, argv + 1);
        if (entry.is_listed()) known.push_back(name);
    }
    std::string advice = did_you_mean(word, known);
    if (advice.empty()) advice = "; `weft run COMMAND...` runs a program, and `weft --help` lists the rest";
    return stop(exit_bad_usage, fmt::format("there is no subcommand '{}'{}", word, advice));
}

}  // namespace
}  // namespace weft::command

int main(int argc, char** argv) {
    using namespace weft::command;
    try {
        const int status = dispatch(argc, argv);
        if (std::fflush(stdout) != 0) {
            return stop(exit_failed, "cannot write the output: " + weft::log::describe(std::errc{errno}));
        }
        // A subcommand's own flush may have failed, which leaves nothing for this one.
        return std::ferror(stdout) == 0 ? status : stop(exit_failed, "cannot write the output");
    } catch (const std::exception& error) {
        return stop(exit_failed, error.what());
    }
}
