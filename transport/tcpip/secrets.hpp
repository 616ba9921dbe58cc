// Numbers that an outsider must not guess, each a keyed hash under `Config::secret`.
#pragma once

#include "core/network/sequence.hpp"
#include "transport/tcpip/link.hpp"

namespace weft::tcpip {

// RFC 9293 §3.4.1: a clock that ticks every 4 µs, plus a hash of the connection's addresses.
Seq initial_sequence(const Config& config, std::uint16_t local_port, Endpoint remote, Instant now);
// RFC 7323 §7.1: timestamps do not give away the clock.
Seq timestamp_offset(const Config& config, Ip remote);
// RFC 6056 §3.3.1: where the search for a free port begins, for the `draw`th time.
std::uint32_t port_search_start(const Config& config, std::uint32_t draw);

}  // namespace weft::tcpip
