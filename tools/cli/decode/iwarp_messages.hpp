// Puts iWARP's frames into words and fields, with the faults that show in one frame alone.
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
    std::size_t size = 0;  // After the DDP header.
    // Empty for a message that has no body, or whose body is wrong, segmented or not captured.
    std::variant<std::monostate, rdmap::ReadRequest, rdmap::AtomicRequest, rdmap::AtomicResponse> body;
};

// Both need the draft's ends, bytes and size.
void describe_setup(Draft& draft, const mpa::SetupFrame& frame);
std::optional<DdpSegment> describe_fpdu(Draft& draft, const Fpdu& fpdu);

}  // namespace weft::decode
