// Turns what crossed the probe's sockets into a capture that Wireshark can dissect.
#pragma once

#include <span>
#include <string>

#include "tools/cli/probe/link.hpp"

namespace weft::probe {

// The bytes, their order and their times are true. The IP and TCP headers are made up, so it needs no root.
std::string as_capture(std::span<const Transcript> transcripts);

}  // namespace weft::probe
