// Joins several files into one timeline, in which a message that more than one of them holds appears once.
#pragma once

#include "tools/cli/decode/capture_file.hpp"

namespace weft::decode {

struct Source {
    std::string name;
    std::uint64_t size = 0;
    ReadSome read;  // Each copy of it must begin at the file's start, because the file is read twice.
};

struct Refusal {
    std::size_t source = 0;
    std::string reason;
};

// On failure the sink has been given nothing. `window` is how many bytes of messages and events may wait for
// the other files to show what became of them.
Result<void, Refusal> decode_joined(std::span<const Source> sources, Sink& sink,
                                    std::size_t window = 32 << 20);

}  // namespace weft::decode
