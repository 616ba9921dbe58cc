// What a card goes on doing when its process exits or calls exec: it delivers what it has completed, and
// tells the peers.
#pragma once

#include "core/base/time.hpp"

namespace weft::provider {

// A signal handler may end the process while its own thread is taking the lock, so nobody waits longer.
inline constexpr Duration patience_for_lock = std::chrono::seconds{5};

// Waits until the peers have acknowledged all that has completed, and lets nothing more complete until
// `resume_requests`. Returns false if it gave up. Unless it does, it is safe in a signal handler.
bool deliver_completed_requests();
void resume_requests();

// For exit: delivers, and then ends the connections where no kernel will do so in the process's name.
void end_connections();

// Arranges the above for quick_exit and, if asked, for signals that the application does not handle.
void arrange_shutdown(bool on_signals);

}  // namespace weft::provider
