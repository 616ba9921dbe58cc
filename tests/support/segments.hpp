// The TCP segments and UDP datagrams of a capture.
#pragma once

#include <fstream>
#include <iterator>
#include <stdexcept>
#include <vector>

#include "tools/cli/decode/capture_file.hpp"

namespace weft::test {

template <typename Visit>
void for_each_segment(const std::string& path, Visit visit) {
    std::ifstream file{path, std::ios::binary};
    const std::vector<char> bytes{std::istreambuf_iterator<char>{file}, {}};
    const auto ending = decode::read_capture(decode::read_from(std::as_bytes(std::span{bytes})),
                                             [&](const decode::Packet& packet) {
                                                 if (const auto segment = decode::Segment::parse(packet))
                                                     visit(*segment);
                                             });
    if (!ending || *ending) throw std::runtime_error{"cannot read " + path};
}

}  // namespace weft::test
