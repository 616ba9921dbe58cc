// What `weft ctl` can ask of a running process.
#pragma once

#include "core/network/address.hpp"
#include "core/settings/setting_variables.hpp"

namespace weft {

struct Change {
    enum class Kind : std::uint8_t { port_down, port_up, cut, set };

    Kind kind{};
    std::string device;  // If it is empty, every device is meant.
    // A cut has one of these two. A peer without a port stands for all of its ports.
    std::optional<std::uint32_t> qp;
    std::optional<Address> peer;
    Assignments assignments;

    // Reads the words that follow the target, which have a tab between them.
    static Result<Change, std::string> parse(std::string_view text);
};

}  // namespace weft
