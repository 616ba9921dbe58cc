// The blocks of a pcapng file (draft-ietf-opsawg-pcapng), in this machine's byte order.
#pragma once

#include <chrono>
#include <vector>

#include "trace/headers.hpp"

namespace weft::trace {

using Blocks = std::vector<std::byte>;
using Time = std::chrono::system_clock::time_point;

// Writes the section's header and its one interface. They alone are a capture with no packets.
void append_preamble(Blocks& blocks);
// Keeps `snap_length` bytes of the frame.
void append_packet(Blocks& blocks, Time time, const Packet& packet, std::uint64_t snap_length = UINT64_MAX);
// Returns the size of the whole blocks among the first `size` bytes.
std::size_t whole_blocks_within(ByteView blocks, std::size_t size);

}  // namespace weft::trace
