#include "provider/check/reporter.hpp"

#include <numeric>

#include "core/base/log.hpp"
#include "core/base/system.hpp"
#include "core/settings/spelling.hpp"

namespace weft::provider::check {
namespace {

std::string_view rule_of(Finding finding) {
    switch (finding) {
        case Finding::unsignaled:
            return "a request keeps its slot until a completion of its own or of a later one is polled, so "
                   "signal at least one in every max_send_wr";
        case Finding::cq_too_small:
            return "a CQ must have room for every receive and signaled request that is posted and not yet "
                   "polled";
        case Finding::no_receive:
            return "post a receive before the peer can send: without one, iWARP ends the connection, RC on "
                   "RoCE "
                   "stalls and retries, and UC and UD lose the message";
        case Finding::buffer_changed:
            return "a buffer belongs to the device until its request's completion, or a later one, is "
                   "polled; "
                   "only IBV_SEND_INLINE frees it at once";
        case Finding::deregistered:
            return "deregister a region only after its requests have completed or their QP is destroyed, and "
                   "after peers have finished with it";
        case Finding::unmapped:
            return "memory must stay mapped while a request or a peer may use it: a card would go on using "
                   "the old pages";
        case Finding::truncated_iova:
            return "an iova has 64 bits, and all of them must reach the peer and come back";
        case Finding::invalidated:
            return "an invalidated key is dead: register or bind again, and use the new key";
        case Finding::unacknowledged:
            return "acknowledge every event, with ibv_ack_cq_events, ibv_ack_async_event or "
                   "rdma_ack_cm_event: destroying its object waits for that";
        case Finding::leak:
            return "destroy every object before closing its device or exiting; librdmacm's own PD goes with "
                   "the last rdma_cm id";
    }
    return "";
}

// Findings bypass the log, since they are wanted at any log level. One write keeps a report in one piece.
void print(const std::vector<std::string>& lines) {
    std::string text;
    for (const std::string& line : lines) text += "weft: " + log::printable(line) + '\n';
    (void)sys::call(SYS_write, STDERR_FILENO, text.data(), text.size());
}

std::string process_name() { return fmt::format("{}[{}]", program_invocation_short_name, getpid()); }

}  // namespace

Reporter::Reporter(std::string_view ignored_names) {
    for (const std::string_view name : split(ignored_names, ",")) {
        if (const auto finding = finding_named(name)) ignored_.set(static_cast<std::size_t>(*finding));
    }
}

void Reporter::report(Finding finding, std::string_view text, std::initializer_list<Site> sites) {
    if (!wants(finding)) return;
    std::vector<Backtrace> backtraces;
    for (const Site& site : sites) backtraces.push_back(site.where);
    if (!reported_.emplace(finding, std::move(backtraces)).second) {
        ++repeats_;
        return;
    }
    const auto index = static_cast<std::size_t>(finding);
    ++counts_.at(index);
    std::vector<std::string> lines{
        fmt::format("check: {} in {}: {}", finding_names.at(index), process_name(), text),
        fmt::format("  rule: {}", rule_of(finding))};
    for (const Site& site : sites) {
        if (site.where == nullptr) continue;
        lines.push_back(fmt::format("  {} at:", site.what));
        int depth = 0;
        for (const std::string& frame : symbolizer_.describe(site.where)) {
            lines.push_back(fmt::format("    #{} {}", depth++, frame));
        }
    }
    print(lines);
}

std::uint64_t Reporter::total() const { return std::reduce(counts_.begin(), counts_.end()); }

void Reporter::summarize() const {
    std::vector<std::string> kinds;
    for (std::size_t i = 0; i < counts_.size(); ++i) {
        if (counts_.at(i) != 0) kinds.push_back(fmt::format("{} {}", counts_.at(i), finding_names.at(i)));
    }
    std::string text = "no findings";
    if (total() != 0)
        text = fmt::format("{} finding{}: {}", total(), total() == 1 ? "" : "s", join(kinds, ", "));
    if (repeats_ != 0) text += fmt::format("; {} more at the same places", repeats_);
    print({fmt::format("check: summary of {}: {}", process_name(), text)});
}

void Reporter::forget_counts() {
    counts_ = {};
    repeats_ = 0;
    reported_.clear();
}

}  // namespace weft::provider::check
