#include "tools/command/trace_file.hpp"

#include <algorithm>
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
    const auto& assignments = configuration.assignments;
    const auto last = std::find_if(assignments.rbegin(), assignments.rend(),
                                   [&](const Assignment& each) { return each.setting == &setting; });
    if (environment.contains(files_variable) && last->origin == setting.variable()) return {};
    return trace::File::prepare(name);
}

}  // namespace weft::command
