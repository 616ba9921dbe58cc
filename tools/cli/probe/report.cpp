#include "tools/cli/probe/report.hpp"

#include <algorithm>
#include <fstream>

#include "core/base/json_writer.hpp"
#include "core/base/phrases.hpp"
#include "core/settings/spelling.hpp"
#include "tools/cli/probe/capture.hpp"

namespace weft::probe {
namespace {

constexpr std::array verdicts{Verdict::pass, Verdict::fail, Verdict::unsupported, Verdict::inconclusive};

double seconds(Duration time) { return std::chrono::duration<double>(time).count(); }

std::vector<std::string> needs_of(const Case& which) {
    std::vector<std::string> needs;
    if (which.has(Case::faults)) needs.emplace_back("faults");
    if (which.has(Case::responder)) needs.emplace_back(which.has(Case::target) ? "target" : "responder");
    if (which.has(Case::initiator)) needs.emplace_back("initiator");
    return needs;
}

// The object is left open, so that the caller can add a result.
JsonWriter& open_case(JsonWriter& json, const Case& which) {
    const std::size_t space = which.source.rfind(' ');
    json.open_object().member("name", which.name).member("section", which.source.substr(0, space));
    json.member("level", which.source.substr(space + 1)).member("rule", which.rule).array("needs");
    for (const std::string& need : needs_of(which)) json.elements(need);
    return json.close();
}

void add_findings(JsonWriter& json, std::string_view name, std::span<const Finding> findings) {
    json.object(name);
    for (const auto& [key, value] : findings) json.member(key, value);
    json.close();
}

std::string escaped(std::string_view text) {
    std::string xml;
    for (const char letter : log::printable(text)) {
        const bool special = std::string_view{"<>&\"'"}.find(letter) != std::string_view::npos;
        xml += special ? fmt::format("&#{};", int{letter}) : std::string{letter};
    }
    return xml;
}

std::string junit_of(const CaseResult& result) {
    const Case& which = *result.which;
    const Verdict verdict = result.outcome.verdict;
    std::string xml =
        fmt::format(R"(    <testcase classname="{}" name="{}" time="{:.3f}")",
                    which.name.substr(0, which.name.find('.')), which.name, seconds(result.time));
    if (verdict == Verdict::pass) return xml + "/>\n";
    const std::string_view element =
        verdict == Verdict::fail ? "failure" : (verdict == Verdict::unsupported ? "skipped" : "error");
    return xml + fmt::format(">\n      <{0} message=\"{1}\">{2}: {3}</{0}>\n    </testcase>\n", element,
                             escaped(result.outcome.detail), escaped(which.source), escaped(which.rule));
}

std::string whole_text(const Report& report) {
    std::string text =
        "The probe\n" + as_text(report.settings) + "\nThe peer\n" + as_text(report.peer) + "\n";
    for (const CaseResult& result : report.results) text += as_text(result);
    return text + "\n" + summary_of(report) +
           "\nEach NAME.pcap holds the bytes that crossed the probe's sockets in that case. Their IP and "
           "TCP\n"
           "headers are reconstructed. To read one: tshark -o tcp.try_heuristic_first:TRUE -V -r NAME.pcap\n";
}

}  // namespace

std::size_t Report::count(Verdict verdict) const {
    return std::ranges::count(results, verdict,
                              [](const CaseResult& result) { return result.outcome.verdict; });
}

std::string as_text(std::span<const Finding> findings) {
    std::string text;
    for (const auto& [key, value] : findings) text += fmt::format("  {:<14}{}\n", key, log::printable(value));
    return text;
}

std::string as_text(const CaseResult& result) {
    const Case& which = *result.which;
    const auto& [verdict, detail, circumstantial] = result.outcome;
    std::string text = fmt::format("{:<13}{:<32}{}\n", verdict == Verdict::fail ? "FAIL" : name_of(verdict),
                                   which.name, which.source);
    if (verdict == Verdict::fail) text += fmt::format("{:13}rule: {}\n", "", which.rule);
    if (!detail.empty()) text += fmt::format("{:13}seen: {}\n", "", log::printable(detail));
    return text;
}

std::string summary_of(const Report& report) {
    std::vector<std::string> counts;
    for (const Verdict verdict : verdicts)
        counts.push_back(fmt::format("{} {}", report.count(verdict), name_of(verdict)));
    std::string text = fmt::format("{}: {}\n", counted(report.results.size(), "case"), join(counts, ", "));
    for (const std::string& remark : report.remarks) text += log::printable(remark) + "\n";
    return text;
}

std::string as_json(const Report& report) {
    JsonWriter json{'{', JsonWriter::Layout::indented};
    add_findings(json, "probe", report.settings);
    add_findings(json, "peer", report.peer);
    json.array("cases");
    for (const CaseResult& result : report.results) {
        open_case(json, *result.which).member("verdict", name_of(result.outcome.verdict));
        json.member("detail", result.outcome.detail);
        json.member("seconds", JsonWriter::fixed(seconds(result.time), 9)).close();
    }
    json.close().object("totals");
    for (const Verdict verdict : verdicts) json.member(name_of(verdict), report.count(verdict));
    json.close().array("remarks");
    for (const std::string& remark : report.remarks) json.elements(remark);
    return json.take() + '\n';
}

std::string as_junit(const Report& report) {
    // A suite with no test in it would be shown as a pass.
    const std::size_t unreached = report.results.empty() ? 1 : 0;
    std::string xml = fmt::format(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
        "  <testsuite name=\"weft probe\" tests=\"{}\" failures=\"{}\" skipped=\"{}\" errors=\"{}\">\n",
        report.results.size() + unreached, report.count(Verdict::fail), report.count(Verdict::unsupported),
        report.count(Verdict::inconclusive) + unreached);
    for (const CaseResult& result : report.results) xml += junit_of(result);
    if (unreached != 0) {
        xml += fmt::format(
            "    <testcase classname=\"probe\" name=\"probe.contact\">\n"
            "      <error message=\"{}\"/>\n    </testcase>\n",
            escaped(join(report.remarks, " ")));
    }
    return xml + "  </testsuite>\n</testsuites>\n";
}

std::string list_as_text(std::span<const Case* const> cases) {
    std::string text;
    for (const Case* which : cases) {
        const std::string needs = join(needs_of(*which), ", ");
        text += fmt::format("{:<32}{:<24}{}{}\n", which->name, which->source, which->rule,
                            needs.empty() ? "" : " [" + needs + "]");
    }
    return text;
}

std::string list_as_json(std::span<const Case* const> cases) {
    JsonWriter json{'[', JsonWriter::Layout::indented};
    for (const Case* which : cases) open_case(json, *which).close();
    return json.take() + '\n';
}

Result<void, std::string> write_file(const std::filesystem::path& path, std::string_view text) {
    std::ofstream file{path};
    if (file << text << std::flush) return {};
    return failure(fmt::format("cannot write {}: {}", path.string(), log::describe(std::errc{errno})));
}

Result<void, std::string> prepare_folder(const std::filesystem::path& folder) {
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    if (error) return failure(fmt::format("cannot make the folder {}: {}", folder.string(), error.message()));
    if (!std::filesystem::is_empty(folder, error)) {
        return failure(fmt::format("the folder {} is not empty; name a new one", folder.string()));
    }
    if (access(folder.c_str(), W_OK) == 0) return {};
    return failure(fmt::format("cannot write in {}: {}", folder.string(), log::describe(std::errc{errno})));
}

Result<void, std::string> save(const Report& report, const std::filesystem::path& folder) {
    WEFT_TRY(write_file(folder / "report.txt", whole_text(report)));
    WEFT_TRY(write_file(folder / "results.json", as_json(report)));
    WEFT_TRY(write_file(folder / "junit.xml", as_junit(report)));
    for (const CaseResult& result : report.results) {
        if (result.transcripts.empty()) continue;
        WEFT_TRY(
            write_file(folder / fmt::format("{}.pcap", result.which->name), as_capture(result.transcripts)));
    }
    return {};
}

}  // namespace weft::probe
