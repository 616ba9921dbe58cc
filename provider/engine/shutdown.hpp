// Delivers completed requests and tells the peers when a process exits or calls exec, as a card and its
// kernel driver would.
#pragma once

#include "core/base/time.hpp"

namespace weft::provider {

// The wait is bounded, because a signal handler may end the process while its own thread takes the lock.
inline constexpr Duration exit_lock_timeout = std::chrono::seconds{5};

// Waits until the peers have acknowledged all that has completed, and lets nothing more complete until
// `resume_requests`. Returns false if it gave up. Unless it does, it is safe in a signal handler.
bool deliver_completed_requests();
void resume_requests();

// At exit, this delivers completed requests, and then ends the connections that no kernel will end.
void end_connections();

// Arranges the above for quick_exit and, if asked, for signals that the application does not handle.
void arrange_shutdown(bool on_signals);

}  // namespace weft::provider
