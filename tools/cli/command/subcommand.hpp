// The interface of a `weft` subcommand. To add one, list in tools/cli/meson.build a file that ends with
//
//     const Registration<MyCommand> name_command{"name", "What it does."};
//
// Options are plain data, so that only main.cpp has to compile CLI11.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "core/base/interface.hpp"
#include "core/base/log.hpp"

namespace weft::command {

inline constexpr int exit_failed = 1;
inline constexpr int exit_bad_usage = 2;

struct Option {
    std::string name;  // "--json", or "HOST" for a positional argument.
    // A flag, one value, or a value that may be given many times.
    std::variant<bool*, std::string*, std::vector<std::string>*> target;
    std::string help;        // An option without help is for weft's own use, and is not listed.
    std::string value_name;  // The FILE of "--config FILE".
};

struct Usage {
    std::vector<Option> options;
    std::string footer;
    // If set, it receives the first word that is not an option and all that follow, untouched.
    std::vector<std::string>* command = nullptr;
};

class Subcommand : public Interface {
public:
    virtual Usage usage() = 0;
    // This is called once the options' targets are filled in, and returns the exit status.
    virtual int run() = 0;
};

struct RegisteredSubcommand {
    std::string summary;
    std::unique_ptr<Subcommand> (*make)();

    // A subcommand without a summary is for weft's own use.
    [[nodiscard]] bool is_listed() const { return !summary.empty(); }
};

inline std::map<std::string, RegisteredSubcommand>& subcommands() {
    static std::map<std::string, RegisteredSubcommand> by_name;
    return by_name;
}

template <typename Command>
struct Registration {
    Registration(const char* name, const char* summary) noexcept {
        subcommands()[name] = {summary,
                               []() -> std::unique_ptr<Subcommand> { return std::make_unique<Command>(); }};
    }
};

// Reports why a subcommand stops: `return stop(exit_bad_usage, result.error());`
inline int stop(int status, const std::string& reason) {
    log::error("{}", reason);
    return status;
}

}  // namespace weft::command
