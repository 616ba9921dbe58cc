// `weft probe`: tests a remote iWARP device against the RFCs.
#include <fmt/chrono.h>
#include <sys/utsname.h>

#include "core/settings/quantity.hpp"
#include "core/settings/spelling.hpp"
#include "tools/cli/command/subcommand.hpp"
#include "tools/cli/probe/arguments.hpp"
#include "tools/cli/probe/report.hpp"

namespace weft::command {
namespace {

using namespace probe;

constexpr int exit_incomplete = 3;
constexpr std::string_view target_source =
#include "tools/cli/probe/target_source.inc"
    ;

Result<void, std::string> read_duration(std::string_view option, const std::string& text,
                                        std::chrono::milliseconds least, std::chrono::milliseconds& into) {
    if (text.empty()) return {};
    const auto duration = parse_duration(text);
    if (!duration || *duration < least || *duration > std::chrono::hours{24}) {
        return failure(fmt::format("{} is '{}'; it takes a time from {} to 24h, such as 500ms or 10s", option,
                                   text, format_duration(least)));
    }
    into = *duration;
    return {};
}

std::string remote_command(const Address& address, bool listening) {
    const bool ipv6 = address.family == Address::Family::ipv6;
    // rping's client can hang when a connection fails.
    const std::string rping =
        listening ? "timeout 20 rping -c -a " + (address.is_wildcard() ? "THIS-HOST" : address.host())
                  : fmt::format("rping -s -P{}", ipv6 ? " -a ::" : "");
    return fmt::format("while true; do {} -S {} -p {}; sleep 0.1; done", rping, rping_size, address.port);
}

class ProbeCommand : public Subcommand {
public:
    Usage usage() override {
        return {
            .options =
                {{"HOST", &endpoint_,
                  "The peer, as HOST[:PORT]; with --listen, our own address. The port is 7174."},
                 {"--listen", &listen_, "Test a peer that connects to us."},
                 {"--faults", &faults_, "Also run the cases that break the protocol. They can crash a peer."},
                 {"--only", &only_, "Run only these cases: names, groups or wildcards.", "PATTERN"},
                 {"--skip", &skip_, "Leave out these cases.", "PATTERN"},
                 {"--list", &list_, "List the cases."},
                 {"--json", &json_, "Print JSON in place of text."},
                 {"--junit", &junit_, "Also write the results as JUnit XML.", "FILE"},
                 {"--report", &folder_, "Save results, versions and a capture of each failure.", "DIR"},
                 {"--timeout", &timeout_, "The time limit of one connection (5s).", "TIME"},
                 {"--wait", &wait_, "How long the peer's program may take to start or restart (30s).",
                  "TIME"},
                 {"--settle", &settle_, "The pause between the peer's reply and our first FPDU (20ms).",
                  "TIME"},
                 {"--print-target", &print_target_, "Print the C program that shows more than rping can."}},
            .footer =
                "Exit status: 0 if no case failed, 1 if one did, 2 for bad usage, and 3 if none failed\n"
                "but the peer could not be reached or a case was inconclusive."};
    }

    int run() override {
        if (print_target_) return print(target_source);
        if (const auto chosen = choose_cases(); !chosen) return stop(exit_bad_usage, chosen.error());
        if (list_) return print(json_ ? list_as_json(cases_) : list_as_text(cases_));
        if (const auto ready = prepare_run(); !ready) return stop(exit_bad_usage, ready.error());

        fmt::print(stderr, "On the peer, run:\n    {}\n", remote_command(address_, listen_));
        const std::optional<std::string> peer_gone = run_cases();
        if (peer_gone) report_.remarks.push_back("The run is incomplete: " + *peer_gone + ".");
        if (json_) print(as_json(report_));
        if (!report_.results.empty()) say("\n" + summary_of(report_));
        if (peer_gone) log::error("{}", *peer_gone);
        if (const auto saved = save_results(); !saved) return stop(exit_bad_usage, saved.error());

        if (report_.count(Verdict::fail) != 0) return exit_failed;
        return peer_gone || report_.count(Verdict::inconclusive) != 0 ? exit_incomplete : 0;
    }

private:
    static int print(std::string_view text) {
        std::fwrite(text.data(), 1, text.size(), stdout);
        std::fflush(stdout);
        return 0;
    }

    void say(std::string_view text) const {
        if (!json_) print(text);
    }

    Result<void, std::string> choose_cases() {
        WEFT_TRY(cases_matching(only_).map([&](const auto& cases) { cases_ = cases; }));
        if (skip_.empty()) return {};
        WEFT_TRY(cases_matching(skip_).map([&](const auto& cases) {
            for (const Case* skipped : cases) std::erase(cases_, skipped);
        }));
        if (cases_.empty()) return failure("--skip leaves no case to run");
        return {};
    }

    // Whatever the user can get wrong is found before the first connection.
    Result<void, std::string> prepare_run() {
        using namespace std::chrono_literals;
        WEFT_TRY(read_duration("--timeout", timeout_, 500ms, timing_.connection));
        WEFT_TRY(read_duration("--wait", wait_, 1ms, timing_.peer));
        WEFT_TRY(read_duration("--settle", settle_, 0ms, timing_.settle));
        WEFT_TRY(resolve_endpoint(endpoint_, listen_).map([&](const Address& found) { address_ = found; }));

        std::erase_if(
            cases_, [&](const Case* each) { return each->has(listen_ ? Case::responder : Case::initiator); });
        if (cases_.empty()) {
            return failure(fmt::format("those cases run only {} --listen", listen_ ? "without" : "with"));
        }
        if (!faults_) leave_out(Case::faults, "break the protocol on purpose, and run only with --faults");
        if (cases_.empty())
            return failure("those cases break the protocol on purpose; allow that with --faults");

        if (listen_) {
            WEFT_TRY(listen_on(address_, timing_).map([&](auto link_source) {
                link_source_ = std::move(link_source);
            }));
        } else {
            link_source_ = connect_to(address_, timing_);
        }
        if (!folder_.empty()) WEFT_TRY(prepare_folder(folder_));
        if (!junit_.empty()) WEFT_TRY(write_file(junit_, ""));
        note_settings();
        return {};
    }

    void leave_out(Case::Need need, std::string_view why) {
        const std::size_t count = std::erase_if(cases_, [&](const Case* each) { return each->has(need); });
        if (count != 0) report_.remarks.push_back(fmt::format("{} more {}.", count, why));
    }

    void note_settings() {
        utsname system{};
        uname(&system);
        report_.settings = {
            {"weft", WEFT_VERSION},
            {"system", fmt::format("{} {} {}", system.sysname, system.release, system.machine)},
            {"started", fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr)))},
            {"role", listen_ ? "responder" : "initiator"},
            {"address", address_.to_string()},
            {"peer_command", remote_command(address_, listen_)},
            {"faults", faults_ ? "yes" : "no"},
            {"only", join(only_, ",")},
            {"skip", join(skip_, ",")},
            {"timeout", format_duration(timing_.connection)},
            {"wait", format_duration(timing_.peer)},
            {"settle", format_duration(timing_.settle)}};
    }

    // Shows one line on a terminal, which the next result overwrites.
    static void show_progress(std::string_view text) {
        if (isatty(STDERR_FILENO) != 0) fmt::print(stderr, "\r\x1b[K{}", text);
    }

    // Returns why the run is incomplete, if it is.
    std::optional<std::string> run_cases() {
        Survey survey;
        try {
            show_progress("waiting for the peer");
            survey = make_contact(*link_source_, timing_);
            show_progress("asking what the peer supports");
            if (only_.empty()) find_features(*link_source_, timing_, survey);
        } catch (const PeerGone& gone) {
            show_progress("");
            return gone.reason;
        }
        show_progress("");
        report_.peer = survey.findings;
        say("\nThe peer\n" + as_text(report_.peer) + "\n");
        if (!survey.has_target && only_.empty()) {
            leave_out(Case::target, "need the target in place of rping: see --print-target");
        }

        Runner runner{*link_source_, timing_, survey};
        for (const Case* which : cases_) {
            const bool was_there = !runner.peer_gone();
            show_progress(fmt::format("[{}/{}] {}", report_.results.size() + 1, cases_.size(), which->name));
            report_.results.push_back(runner.run(*which));
            show_progress("");
            if (was_there) say(as_text(report_.results.back()));
        }
        return runner.peer_gone();
    }

    [[nodiscard]] Result<void, std::string> save_results() const {
        if (!junit_.empty()) WEFT_TRY(write_file(junit_, as_junit(report_)));
        if (folder_.empty()) return {};
        WEFT_TRY(save(report_, folder_));
        say(fmt::format("The report is in {}.\n", log::printable(folder_)));
        return {};
    }

    std::string endpoint_, junit_, folder_, timeout_, wait_, settle_;
    std::vector<std::string> only_, skip_;
    bool listen_ = false, faults_ = false, list_ = false, json_ = false, print_target_ = false;

    Address address_;
    Timing timing_;
    std::vector<const Case*> cases_;
    std::unique_ptr<LinkSource> link_source_;
    Report report_;
};

const Registration<ProbeCommand> probe_command{"probe", "Test a remote iWARP device against the RFCs."};

}  // namespace
}  // namespace weft::command
