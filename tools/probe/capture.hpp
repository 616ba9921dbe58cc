// Writes what crossed the probe's sockets as a capture that Wireshark can dissect.
#pragma once

#include <filesystem>
#include <span>

#include "tools/probe/link.hpp"

namespace weft::probe {

// The bytes, their order and their times are true. The IP and TCP headers are made up, so it needs no root.
Result<void, std::string> write_capture(const std::filesystem::path& path,
                                        std::span<const Transcript> transcripts);

}  // namespace weft::probe
