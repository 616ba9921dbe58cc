// The Internet checksum (RFC 1071).
#pragma once

#include "core/network/path.hpp"

namespace weft {

class Checksum {
public:
    // RFC 9293 §3.1: TCP's and UDP's sums begin with the addresses, the protocol and the length.
    static Checksum of_pseudo_header(Ip source, Ip destination, std::uint8_t protocol, std::size_t length);
    static Checksum of_pseudo_header(const Path& path, std::uint8_t protocol, std::size_t length);

    // Pieces may have any length.
    Checksum& add(ByteView bytes);
    [[nodiscard]] std::uint16_t sum() const;
    // Returns what goes in the header. Over bytes that include a right checksum, it is 0.
    [[nodiscard]] std::uint16_t field() const { return static_cast<std::uint16_t>(~sum()); }

private:
    std::uint64_t total_ = 0;
    bool odd_ = false;
};

}  // namespace weft
