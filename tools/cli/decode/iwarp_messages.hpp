// Describes an iWARP frame: its title, summary and fields, and the faults that show in that frame alone.
#pragma once

#include <variant>

#include "ddp_rdmap/messages.hpp"
#include "mpa/setup_frame.hpp"
#include "tools/cli/decode/fpdu_reader.hpp"
#include "tools/cli/decode/report.hpp"

namespace weft::decode {

// What the rules that span messages need to know of a sound segment.
struct DdpSegment {
    rdmap::Header header;
    std::size_t size = 0;  // The bytes after the DDP header.
    // The body is empty for a message that has no body, or whose body is wrong, segmented or not captured.
    std::variant<std::monostate, rdmap::ReadRequest, rdmap::AtomicRequest, rdmap::AtomicResponse> body;
};

// Both functions need the draft's ends, bytes and size to be set.
void describe_setup(Draft& draft, const mpa::SetupFrame& frame);
std::optional<DdpSegment> describe_fpdu(Draft& draft, const Fpdu& fpdu);

}  // namespace weft::decode
