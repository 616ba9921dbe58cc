// Child processes that end with their parent.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <string>

namespace weft::command {

// Returns `result`, or throws "`what`: the error" if that is negative.
long must(long result, const std::string& what);

// The signals that a supervising process takes, and passes on.
sigset_t supervised_signals();
// A terminal sends its signals to the children too, so only those that a process sent are passed on.
inline bool is_from_process(int signal_code) { return signal_code <= 0; }
// Returns the exit status that a shell would report.
int exit_status_of(int wait_status);

// `body` runs with no signal blocked, and returns the child's exit status.
pid_t start_child(const std::function<int()>& body);
// Passes signals on until the child has ended, and returns its exit status.
int run_in_child(const std::function<int()>& body);

}  // namespace weft::command
