// Prints findings, each once, and their summary.
#pragma once

#include <bitset>

#include "core/settings/findings.hpp"
#include "provider/check/backtrace.hpp"

namespace weft::provider::check {

// A phrase such as "it was deregistered", and its backtrace. A site without a backtrace is left out.
struct Site {
    std::string_view what;
    Backtrace where;
};

class Reporter {
public:
    explicit Reporter(std::string_view ignored_names);

    [[nodiscard]] bool wants(Finding finding) const { return !ignored_[static_cast<std::size_t>(finding)]; }
    // The same finding at the same sites is only counted.
    void report(Finding finding, std::string_view text, std::initializer_list<Site> sites);
    [[nodiscard]] std::uint64_t total() const;
    void summarize() const;
    void forget_counts();

private:
    std::bitset<finding_names.size()> ignored_;
    std::array<std::uint64_t, finding_names.size()> counts_{};
    std::uint64_t repeats_ = 0;
    std::set<std::pair<Finding, std::vector<Backtrace>>> reported_;
    Symbolizer symbolizer_;
};

}  // namespace weft::provider::check
