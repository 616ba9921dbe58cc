// Counts what all the processes of a run move through weft, however they end.
#pragma once

#include "core/settings/setting_variables.hpp"
#include "provider/host/ledger.hpp"
#include "tools/cli/command/subcommand.hpp"

namespace weft::command {

class TrafficWatch {
public:
    static Option option(bool& target) {
        return {"--require-traffic", &target, "Fail if no process moves a byte through weft.", ""};
    }

    // Adds the variable that leads the run's processes here.
    explicit TrafficWatch(Environment& variables);

    // Writes to `stat.file` for the processes that could not, and returns the run's exit status.
    [[nodiscard]] int conclude(int status, const Settings& settings, bool requires_traffic) const;

private:
    host::Ledger ledger_;
    std::string outer_ledger_;
};

}  // namespace weft::command
