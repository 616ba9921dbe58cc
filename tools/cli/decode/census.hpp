// Counts a file's frames by what they hold, to tell someone who finds no message what was captured instead.
#pragma once

#include <map>
#include <string>

#include "tools/cli/decode/headers.hpp"

namespace weft::decode {

class Census {
public:
    void count(const Content& content);
    // Returns, for example, "TCP port 22 (90 frames) and ARP (1 frame)". It is empty if nothing was counted.
    [[nodiscard]] std::string describe() const;

private:
    std::map<Content, std::uint64_t> frames_;
    std::uint64_t total_ = 0;
};

}  // namespace weft::decode
