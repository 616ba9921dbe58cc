// Finds out what the peer supports, without judging it.
#pragma once

#include "tools/cli/probe/case.hpp"

namespace weft::probe {

struct Finding {
    std::string key;
    std::string value;
};

struct Survey {
    Terms usual;  // The terms on which the peer connects.
    bool has_target = false;
    std::vector<Finding> findings;
};

// Both functions throw PeerGone.
Survey make_contact(LinkSource& link_source, const Timing& timing);
void find_features(LinkSource& link_source, const Timing& timing, Survey& survey);

}  // namespace weft::probe
