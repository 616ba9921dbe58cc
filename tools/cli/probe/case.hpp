// A case: one rule of one RFC, and the steps that put it to the test.
#pragma once

#include <list>
#include <span>

#include "tools/cli/probe/peer.hpp"

namespace weft::probe {

// One attempt at a case. It hands out connections, and keeps their transcripts.
class Trial : NonMovable {
public:
    Trial(LinkSource& link_source, Terms usual, Duration settle)
        : terms(std::move(usual)), link_source_(link_source), settle_(settle) {}

    // The terms begin as those on which the peer is known to connect. A case may change them.
    Terms terms;

    // Each of these three ends the previous connection. `dial` connects TCP alone.
    Peer& dial();
    // This one also sets up MPA, and tells the target what to do.
    Peer& connect(target::Script script);
    // This one also plays a round of rping.
    Peer& ready();

    void require_revision_2() const { require_support(terms.revision >= 2, "the peer has only revision 1"); }
    std::vector<Transcript> finish();

private:
    LinkSource& link_source_;
    Duration settle_;
    std::list<Peer> peers_;
};

struct Case {
    // What a case needs, as bits.
    enum Need : std::uint8_t {
        nothing = 0,
        faults = 1,     // It needs permission to break the protocol.
        responder = 2,  // It needs a peer that listens.
        initiator = 4,  // It needs a peer that connects.
        target = 8 | responder,
    };

    std::string_view name;
    std::string_view source;  // The section, and its MUST or SHOULD.
    std::string_view rule;
    unsigned needs;
    void (*run)(Trial&);

    [[nodiscard]] bool has(Need need) const { return (needs & need) == need; }
};

using Cases = std::vector<Case>;

Cases setup_cases();
Cases negotiation_cases();
Cases framing_cases();
Cases placement_cases();
Cases ddp_fault_cases();
Cases operation_cases();
Cases rdmap_fault_cases();
Cases extension_cases();

const Cases& all_cases();

}  // namespace weft::probe
