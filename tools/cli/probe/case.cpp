#include "tools/cli/probe/case.hpp"

namespace weft::probe {

Peer& Trial::dial() {
    if (!peers_.empty()) peers_.back().link().close();
    return peers_.emplace_back(link_source_, terms, settle_);
}

Peer& Trial::connect(target::Script script) {
    terms.private_data = target::private_data_for(script);
    Peer& peer = dial();
    prepare([&] { peer.set_up(); });
    return peer;
}

Peer& Trial::ready() {
    Peer& peer = dial();
    prepare([&] {
        peer.set_up();
        peer.meet();
    });
    return peer;
}

std::vector<Transcript> Trial::finish() {
    std::vector<Transcript> transcripts;
    for (Peer& peer : peers_) {
        peer.link().close();
        transcripts.push_back(peer.link().transcript());
    }
    return transcripts;
}

const Cases& all_cases() {
    static const Cases all = [] {
        Cases cases;
        for (const auto group : {setup_cases, negotiation_cases, framing_cases, placement_cases,
                                 ddp_fault_cases, operation_cases, rdmap_fault_cases, extension_cases}) {
            for (const Case& each : group()) cases.push_back(each);
        }
        return cases;
    }();
    return all;
}

}  // namespace weft::probe
