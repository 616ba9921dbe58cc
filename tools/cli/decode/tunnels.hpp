// Finds the frame inside a packet of a switch's mirror port or of an overlay network.
#pragma once

#include "tools/cli/decode/headers.hpp"

namespace weft::decode {

struct Tunnel {
    std::string_view name;  // "ERSPAN II"
    Link link = Link::ethernet;
    std::size_t header_size =
        0;  // It counts from the end of the IP header, and may exceed what was captured.

    // `bytes` follow an IP header that names `protocol`.
    static std::optional<Tunnel> parse(unsigned protocol, ByteView bytes);
};

}  // namespace weft::decode
