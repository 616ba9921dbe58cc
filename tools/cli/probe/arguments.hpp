// Parses the probe's arguments: the peer's address, and the cases to run.
#pragma once

#include "tools/cli/probe/case.hpp"

namespace weft::probe {

inline constexpr std::uint16_t rping_port = 7174;

// The text is HOST, HOST:PORT, an IPv6 address or [IPV6]:PORT. A listener may leave out the host.
Result<Address, std::string> resolve_endpoint(std::string_view text, bool listening);

// Each pattern is a name, a group such as "ddp" or a wildcard, or several with commas. No pattern means all.
Result<std::vector<const Case*>, std::string> cases_matching(std::span<const std::string> patterns);

}  // namespace weft::probe
