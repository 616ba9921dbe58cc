#include "tools/command/trace_file.hpp"

#include <filesystem>

#include "trace/file.hpp"

namespace weft::command {

Result<void, std::string> prepare_trace(Configuration& configuration, const Environment& environment) {
    if (configuration.settings.trace.file.empty()) return {};
    const Setting& setting = *find_setting("trace.file").value();
    const std::string name = std::filesystem::absolute(configuration.settings.trace.file);
    WEFT_TRY(setting.assign(configuration.settings, name));
    configuration.variables[setting.variable()] = name;

    // Within a run that is being traced, the file may hold the trace of a program that has ended.
    if (environment.contains(files_variable) && value_of(environment, setting.variable()) == name) return {};
    return trace::File::prepare(name);
}

}  // namespace weft::command
