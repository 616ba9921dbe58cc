#include "tools/cli/command/launch.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "core/settings/spelling.hpp"
#include "provider/host/private_directory.hpp"
#include "provider/host/sysfs_tree.hpp"
#include "tools/cli/directories.h"
#include "trace/file.hpp"

namespace weft::command {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view shim_name = "libweft-shim.so";

// The search is relative to this program, so that a build tree or an installation can be copied anywhere.
Result<fs::path, std::string> find_libraries() {
    std::error_code error;
    const fs::path here = fs::read_symlink("/proc/self/exe", error).parent_path();
    if (error) return failure("cannot read /proc/self/exe; weft needs /proc to be mounted");
    const fs::path installed =
        (here / fs::path{WEFT_LIBRARY_DIR}.lexically_relative(WEFT_BINARY_DIR)).lexically_normal();
    const fs::path built = here.parent_path() / "provider";
    for (const fs::path& directory : {built, installed}) {
        if (fs::exists(directory / shim_name, error) && fs::exists(directory / "libweft.so", error))
            return directory;
    }
    return failure(fmt::format("{} and libweft.so are in neither {} nor {}; build or install weft again",
                               shim_name, installed.native(), built.native()));
}

// A path with a blank or a colon in it is reached through a link that has none.
Result<fs::path, std::string> listable(const fs::path& libraries, const fs::path& private_files) {
    if (host::fits_in_a_list(libraries)) return libraries;
    const fs::path link = private_files / fmt::format("lib-{:016x}", fs::hash_value(libraries));
    std::error_code error;
    fs::create_directory_symlink(libraries, link, error);
    if (!error || error == std::errc::file_exists) return link;
    return failure(fmt::format("cannot make {}: {}", link.native(), error.message()));
}

// The shim goes first, and replaces that of any weft that this one runs under.
std::string preload_list(const fs::path& shim, const std::string& before) {
    std::vector<std::string> list{shim};
    for (const std::string_view library : split(before, ": ")) {
        if (fs::path{library}.filename() != shim_name) list.emplace_back(library);
    }
    return join(list, ":");
}

// AddressSanitizer refuses to start behind a preloaded library unless it is told not to mind.
std::string sanitizer_options(const std::string& before) {
    const std::string option = "verify_asan_link_order=0";
    if (before.starts_with(option)) return before;
    return before.empty() ? option : option + ":" + before;
}

// Empties the file, and makes its name hold in any working directory.
Result<void, std::string> prepare_trace(Configuration& configuration, const Environment& environment) {
    if (configuration.settings.trace.file.empty()) return {};
    const Setting& setting = *find_setting("trace.file").value();
    const std::string name = fs::absolute(configuration.settings.trace.file);
    WEFT_TRY(setting.assign(configuration.settings, name));
    configuration.variables[setting.variable()] = name;

    // Within a run that is being traced, the file may hold the trace of a program that has ended.
    const auto& assignments = configuration.assignments;
    const auto last = std::find_if(assignments.rbegin(), assignments.rend(),
                                   [&](const Assignment& each) { return each.setting == &setting; });
    if (environment.contains(files_variable) && last->origin == setting.variable()) return {};
    return trace::File::prepare(name);
}

}  // namespace

Result<Environment, std::string> launch_variables(const Configuration& configuration,
                                                  const Environment& environment) {
    const auto private_files = host::private_directory(environment);
    if (!private_files) return failure(private_files.error());
    const auto libraries =
        find_libraries().and_then([&](const fs::path& found) { return listable(found, *private_files); });
    if (!libraries) return failure(libraries.error());
    host::DeviceList devices{configuration.settings, environment};
    const auto sysfs = host::update_sysfs_tree(devices);
    if (!sysfs) return failure(sysfs.error());
    for (const host::ListedDevice& device : devices.devices()) {
        const Netdev& netdev = device.port.netdev;
        if (netdev.index == 0 && !netdev.name.empty() && configuration.settings.log >= log::Level::warn)
            log::warn("this host has no interface {}, so {} is down; `ip link` lists them", netdev.name,
                      device.spec.name);
    }

    Environment variables = configuration.variables;
    variables["SYSFS_PATH"] = *sysfs;
    variables["RDMAV_DRIVERS"] = *libraries / "libweft";
    variables["LD_PRELOAD"] = preload_list(*libraries / shim_name, value_of(environment, "LD_PRELOAD"));
    variables["ASAN_OPTIONS"] = sanitizer_options(value_of(environment, "ASAN_OPTIONS"));
    return variables;
}

Result<Configuration, int> prepare_settings(const SettingOptions& options) {
    const Environment environment = current_environment();
    auto configuration = options.resolve(environment);
    if (!configuration) return failure(stop(exit_bad_usage, configuration.error()));
    const auto traced = prepare_trace(*configuration, environment);
    if (!traced) return failure(stop(exit_bad_usage, traced.error()));
    return std::move(*configuration);
}

Result<Launch, int> prepare_launch(const SettingOptions& options) {
    const auto configuration = prepare_settings(options);
    if (!configuration) return failure(configuration.error());
    const auto variables = launch_variables(*configuration, current_environment());
    if (!variables) return failure(stop(exit_failed, variables.error()));
    return Launch{configuration->settings, *variables};
}

std::errc execute(std::vector<std::string> command, const Environment& variables) {
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    std::vector<char*> arguments;
    arguments.reserve(command.size() + 1);
    for (std::string& word : command) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    execvp(arguments.front(), arguments.data());
    return std::errc{errno};
}

// These exit statuses are the shell's.
int become(const std::vector<std::string>& command, const Environment& variables) {
    constexpr int exit_not_executable = 126;
    constexpr int exit_not_found = 127;
    const std::errc error = execute(command, variables);
    return stop(error == std::errc::no_such_file_or_directory ? exit_not_found : exit_not_executable,
                fmt::format("cannot run '{}': {}", command.front(), log::describe(error)));
}

}  // namespace weft::command
