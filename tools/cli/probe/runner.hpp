// Runs cases one after another, and tells a peer that breaks a rule from one that has died.
#pragma once

#include "tools/cli/probe/survey.hpp"

namespace weft::probe {

struct CaseResult {
    const Case* which = nullptr;
    Outcome outcome;
    Duration time{};
    std::vector<Transcript> transcripts;  // The last attempt's, unless it passed or was unsupported.
};

class Runner {
public:
    Runner(LinkSource& link_source, const Timing& timing, const Survey& survey)
        : link_source_(link_source), timing_(timing), survey_(survey) {}

    CaseResult run(const Case& which);
    // Once this is set, every case is inconclusive at once.
    [[nodiscard]] const std::optional<std::string>& peer_gone() const { return peer_gone_; }

private:
    Outcome attempt(const Case& which, std::vector<Transcript>& transcripts);
    Outcome judge(const Case& which, std::vector<Transcript>& transcripts);
    void check_health();

    LinkSource& link_source_;
    const Timing& timing_;
    const Survey& survey_;
    std::optional<std::string> peer_gone_;
};

}  // namespace weft::probe
