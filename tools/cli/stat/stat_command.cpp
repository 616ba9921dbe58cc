// `weft stat`: shows the QPs and counters of running programs.
#include <fmt/core.h>

#include <climits>
#include <cstdio>
#include <set>
#include <thread>

#include "core/settings/quantity.hpp"
#include "provider/host/stat_source.hpp"
#include "tools/cli/command/subcommand.hpp"
#include "tools/cli/stat/text.hpp"

namespace weft::command {
namespace {

using namespace std::chrono_literals;
using stats::Snapshot;
using stats::Source;
using stats::Trouble;

struct Watched {
    std::unique_ptr<Source> source;
    std::optional<Snapshot> before;
    std::optional<Snapshot> now;
};

class StatCommand : public Subcommand {
public:
    Usage usage() override {
        return {.options = {{"PID", &pid_text_, "The process. Without it, all of yours that use weft.", ""},
                            {"--watch", &watch_, "Show it again and again, until the process ends.", ""},
                            {"--json", &json_, "One line of JSON for each process.", ""},
                            {"--interval", &interval_text_,
                             "The time over which rates are taken: 250ms, or 1s with --watch.", "TIME"},
                            {"--count", &count_text_, "Watch, and stop after this many reports.", "N"}},
                .footer = "For a program that has ended by then: weft run --set stat.file=FILE COMMAND"};
    }

    int run() override {
        if (const auto read = read_options(); !read) return stop(exit_bad_usage, read.error());
        if (const auto sampled = sample(); !sampled) return stop(exit_failed, sampled.error().text);
        for (std::uint64_t reports = 0; reports < count_ && std::ferror(stdout) == 0; ++reports) {
            if (watch_ || !watched_.empty()) std::this_thread::sleep_for(interval_);
            if (const auto sampled = sample(); !sampled) {
                if (!sampled.error().has_ended) return stop(exit_failed, sampled.error().text);
                if (reports == 0) report(true);
                break;
            }
            report(reports == 0);
        }
        return 0;
    }

private:
    Result<void, std::string> read_options() {
        const auto pid = parse_number(pid_text_).value_or(0);
        if (!pid_text_.empty() && (pid == 0 || pid > INT_MAX)) {
            return failure(fmt::format("'{}' is not a process id; `weft stat` alone lists them", pid_text_));
        }
        pid_ = static_cast<int>(pid);
        watch_ |= !count_text_.empty();
        count_ = !count_text_.empty() ? parse_number(count_text_).value_or(0) : watch_ ? unlimited : 1;
        if (count_ == 0)
            return failure(fmt::format("--count takes a number from 1 on, not '{}'", count_text_));
        interval_ = !interval_text_.empty() ? parse_duration(interval_text_).value_or(0ms)
                    : watch_                ? 1000ms
                                            : 250ms;
        if (interval_ < 1ms || interval_ > 24h) {
            return failure(
                fmt::format("--interval takes a time from 1ms to 24h, such as 2s, not '{}'", interval_text_));
        }
        return {};
    }

    static Result<void, Trouble> update(int pid, Watched& watched) {
        if (!watched.source) {
            auto opened = Source::open(pid);
            if (!opened) return failure(opened.error());
            watched.source = std::move(*opened);
        }
        return watched.source->ask().map(
            [&](Snapshot snapshot) { watched.before = std::exchange(watched.now, std::move(snapshot)); });
    }

    // Among many processes, one that cannot be read is left out, with one warning.
    Result<void, Trouble> sample() {
        if (pid_ != 0) return update(pid_, watched_[pid_]);
        std::map<int, Watched> next;
        for (const int pid : Source::find_all()) {
            Watched watched = std::move(watched_[pid]);
            if (const auto updated = update(pid, watched)) {
                next[pid] = std::move(watched);
            } else if (!updated.error().has_ended && warned_.insert(pid).second) {
                log::warn("{}", updated.error().text);
            }
        }
        watched_ = std::move(next);
        return {};
    }

    void report(bool is_first) const {
        std::string text;
        for (const auto& [pid, watched] : watched_) {
            const Snapshot before = watched.before.value_or(Snapshot{});
            text += json_ ? to_json(before, *watched.now)
                          : (text.empty() ? "" : "\n") + to_text(before, *watched.now);
        }
        if (!json_ && text.empty()) text = "None of your processes is using weft.\n";
        if (!json_ && watch_)
            text.insert(0, isatty(STDOUT_FILENO) != 0 ? "\x1b[H\x1b[2J" : is_first ? "" : "\n");
        (void)std::fputs(text.c_str(), stdout);
        (void)std::fflush(stdout);
    }

    std::string pid_text_;
    std::string interval_text_;
    std::string count_text_;
    bool watch_ = false;
    bool json_ = false;

    int pid_ = 0;
    std::chrono::milliseconds interval_{};
    std::uint64_t count_ = 0;
    std::map<int, Watched> watched_;
    std::set<int> warned_;
};

const Registration<StatCommand> stat_command{"stat", "Show the QPs and counters of running programs."};

}  // namespace
}  // namespace weft::command
