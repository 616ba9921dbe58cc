#include "tools/cli/probe/runner.hpp"

#include <thread>

namespace weft::probe {
namespace {

using namespace std::chrono_literals;

constexpr int most_attempts = 4;

}  // namespace

CaseResult Runner::run(const Case& which) {
    const Instant start = Clock::now();
    CaseResult result{&which};
    try {
        if (!peer_gone_) result.outcome = judge(which, result.transcripts);
    } catch (const PeerGone& gone) {
        peer_gone_ = gone.reason;
    }
    if (peer_gone_) result.outcome = {Verdict::inconclusive, "the peer has gone: " + *peer_gone_};
    const Verdict verdict = result.outcome.verdict;
    if (verdict == Verdict::pass || verdict == Verdict::unsupported) result.transcripts.clear();
    result.time = Clock::now() - start;
    return result;
}

// A close or a silence counts as a failure only if it happens twice, and a sound connection works after each.
Outcome Runner::judge(const Case& which, std::vector<Transcript>& transcripts) {
    if (which.has(Case::target) && !survey_.has_target) {
        return {Verdict::inconclusive, "it needs the target in place of rping: see --print-target"};
    }
    std::optional<std::string> earlier_failure;
    for (int attempts = 1;; ++attempts) {
        Outcome outcome = attempt(which, transcripts);
        if (!outcome.circumstantial) {
            if (earlier_failure && outcome.verdict == Verdict::pass) {
                outcome.detail = "in an earlier attempt, " + *earlier_failure;
            }
            return outcome;
        }
        check_health();
        if (outcome.verdict == Verdict::fail && std::exchange(earlier_failure, outcome.detail))
            return outcome;
        if (attempts == most_attempts) return {Verdict::inconclusive, outcome.detail};
    }
}

Outcome Runner::attempt(const Case& which, std::vector<Transcript>& transcripts) {
    Trial trial{link_source_, survey_.usual, timing_.settle};
    Outcome outcome;
    try {
        which.run(trial);
    } catch (const Outcome& early) {
        outcome = early;
    }
    transcripts = trial.finish();
    return outcome;
}

// A program that hangs, or a proxy in front of a dead one, still accepts TCP connections.
void Runner::check_health() {
    const Case health{.run = [](Trial& trial) {
        Peer& peer = trial.dial();
        peer.set_up();
        peer.meet();
    }};
    const Instant deadline = Clock::now() + timing_.peer;
    for (std::vector<Transcript> unused;;) {
        const Outcome outcome = attempt(health, unused);
        if (!outcome.circumstantial) return;
        if (Clock::now() >= deadline) throw PeerGone{"even on a sound connection, " + outcome.detail};
        std::this_thread::sleep_for(100ms);
    }
}

}  // namespace weft::probe
