// The decoder's output for people: each message is one line of text.
#include <system_error>
#include <utility>

#include "tools/cli/decode/outputs.hpp"
#include "tools/cli/decode/rules.hpp"

namespace weft::decode {
namespace {

std::string heading_of(const Connection& connection) {
    return fmt::format("Connection {}: {}, {} {}, {} {}\n", connection.number, name_of(connection.protocol),
                       connection.name_of(0), connection.address_of(0), connection.name_of(1),
                       connection.address_of(1));
}

// Formats a time with three digits and a unit: "12.3 us".
std::string with_unit(Duration time) {
    constexpr std::array<std::string_view, 4> units{"ns", "us", "ms", "s"};
    auto value = static_cast<double>(time.count());
    std::size_t unit = 0;
    for (; value >= 999.5 && unit + 1 < units.size(); ++unit) value /= 1000;
    const int decimals = unit == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
    return fmt::format("{:.{}f} {}", value, decimals, units.at(unit));
}

std::string table_of(const Summary& summary) {
    const auto row = [](std::string_view name, const auto& count, const auto& bytes,
                        std::string_view median = "", std::string_view worst = "") {
        std::string line = fmt::format("  {:<26}{:>10}{:>14}{:>10}{:>10}", name, count, bytes, median, worst);
        return line.erase(line.find_last_not_of(' ') + 1) + '\n';
    };
    std::string text = heading_of(summary.connection);
    for (const std::size_t end : {0, 1}) {
        const Summary::Side& side = summary.sides.at(end);
        const bool is_timed = side.times.front().count != 0;
        text += row(summary.connection.name_of(end), "count", "bytes", is_timed ? "median" : "",
                    is_timed ? "worst" : "");
        for (std::size_t i = 0; i < operation_names.size(); ++i) {
            const auto [operations, bytes] = side.traffic.at(i);
            if (operations != 0 || bytes != 0)
                text += row(fmt::format("  {}", operation_names.at(i)), operations, bytes);
        }
        text += row("  retransmissions",
                    summary.shows_retransmissions ? std::to_string(side.retransmissions) : "not traced", "");
        for (std::size_t i = 0; i < stage_names.size(); ++i) {
            const auto [count, median, worst] = side.times.at(i);
            if (count != 0)
                text += row(fmt::format("  {}", stage_names.at(i)), count, "", with_unit(median),
                            with_unit(worst));
        }
    }
    return text;
}

class TextOutput final : public Sink {
public:
    TextOutput(std::FILE* out, Style style) : out_(out), style_(style) {}

    [[nodiscard]] bool wants_fields() const override { return style_.verbose && !style_.summary; }
    [[nodiscard]] bool wants_summaries() const override { return style_.summary; }

    void on_files(std::span<const std::string> names) override {
        for (std::size_t i = 0; i < names.size(); ++i)
            write_out(out_, fmt::format("File {}: {}\n", i + 1, ascii(names[i])));
    }

    void on_connection(const Connection& connection) override {
        if (!style_.summary) write_out(out_, heading_of(connection));
    }

    void on_message(const Message& message) override {
        if (style_.summary) return;
        const Connection& connection = message.connection;
        std::string text = fmt::format("{}#{} {} {} {}  {}", columns(message.stamp), connection.number,
                                       connection.name_of(0), message.sender == 0 ? "->" : "<-",
                                       connection.name_of(1), message.title);
        std::string_view joint = ": ";
        const auto add = [&](std::string_view clause) {
            text.append(std::exchange(joint, ", ")).append(clause);
        };
        if (!message.summary.empty()) add(message.summary);
        if (message.bytes.size() < message.size)
            add(fmt::format("{} of {} bytes captured", message.bytes.size(), message.size));
        if (message.crc == Crc::ok || message.crc == Crc::bad) {
            add(connection.protocol == Protocol::iwarp ? "CRC " : "ICRC ");
            text += name_of(*message.crc);
        }
        text += reference("post", message.request);
        if (message.answers) text += reference("request", message.answers->frame);
        for (const Stamp& copy : message.copies) text += reference("also", copy.frame);
        text += '\n';
        for (const Field& field : message.fields) {
            text += fmt::format("{}{:>5}  {:<8}{:<27}{}\n", indent(), field.offset,
                                name_of(field.kind->layer), field.kind->name, field.value);
        }
        for (const Finding& finding : message.findings)
            text += fmt::format("{}{}\n", indent(), with_cause(finding));
        write_out(out_, text);
    }

    void on_event(const Event& event) override {
        if (!style_.events || style_.summary) return;
        const std::string party = event.connection ? fmt::format("#{} {}", event.connection->number,
                                                                 event.connection->name_of(event.end))
                                                   : "";
        std::string text = fmt::format("{}{:<21}* {}{}{}", columns(event.stamp), party, event.title,
                                       event.summary.empty() ? "" : ": ", event.summary);
        if (event.request != event.stamp.frame) text += reference("post", event.request);
        write_out(out_, text + reference("packet", event.cause) + '\n');
    }

    void on_finding(const Stamp& stamp, const Finding& finding, const std::optional<Party>&) override {
        if (finding.rule == rules::truncated.name) {
            (void)std::fflush(out_);
            write_out(stderr, fmt::format("weft: {}\n", sentence(finding)));
        } else if (!stamp.frame) {
            write_out(out_, sentence(finding) + '\n');
        } else if (!style_.summary) {
            write_out(out_, columns(stamp) + with_cause(finding) + '\n');
        }
    }

    void on_summary(const Summary& summary) override { write_out(out_, table_of(summary) + '\n'); }

    void finish(const Totals& totals) override {
        std::string text = totals.messages == 0 ? "No iWARP or RoCEv2 message"
                                                : fmt::format("{} on {}", counted(totals.messages, "message"),
                                                              counted(totals.connections, "connection"));
        if (!style_.brief) text += " in " + counted(totals.frames, "frame");
        write_out(out_, fmt::format("{}; {}, {}\n", text, counted(totals.errors, "error"),
                                    counted(totals.warnings, "warning")));
        for (const std::string& line : what_was_captured(totals)) write_out(out_, line + '\n');
    }

private:
    [[nodiscard]] std::string reference(std::string_view word, FrameId frame) const {
        return frame && !style_.brief ? fmt::format(" [{} {}]", word, frame.to_string()) : "";
    }
    [[nodiscard]] std::string with_cause(const Finding& finding) const {
        return sentence(finding) + (finding.about ? reference("frame", finding.about->frame) : "");
    }
    [[nodiscard]] std::string columns(const Stamp& stamp) const {
        return style_.brief ? ""
                            : fmt::format("{:>6} {:>10}  ", stamp.frame.to_string(), seconds(stamp.time));
    }
    [[nodiscard]] std::string_view indent() const {
        return std::string_view{"                      "}.substr(0, style_.brief ? 3 : 22);
    }

    std::FILE* out_;
    Style style_;
};

}  // namespace

std::unique_ptr<Sink> make_text_output(std::FILE* out, Style style) {
    return std::make_unique<TextOutput>(out, style);
}

std::string seconds(std::chrono::nanoseconds time) {
    const std::int64_t microseconds = time.count() / 1000;
    return fmt::format("{}{}.{:06}", microseconds < 0 ? "-" : "", std::abs(microseconds / 1'000'000),
                       std::abs(microseconds % 1'000'000));
}

std::string sentence(const Finding& finding) {
    const std::string text = fmt::format("{}: {}", name_of(finding.severity), finding.text);
    return finding.source.empty() ? text : fmt::format("{} ({})", text, finding.source);
}

std::vector<std::string> what_was_captured(const Totals& totals) {
    std::vector<std::string> lines;
    for (std::size_t i = 0; i < totals.contents.size(); ++i) {
        if (totals.contents[i].empty()) continue;
        lines.push_back(fmt::format("{} holds {}.",
                                    totals.contents.size() == 1 ? "The file" : fmt::format("File {}", i + 1),
                                    totals.contents[i]));
    }
    return lines;
}

void write_out(std::FILE* out, std::string_view text) {
    if (std::fwrite(text.data(), 1, text.size(), out) == text.size()) return;
    throw std::system_error{errno, std::generic_category(), "cannot write the output"};
}

}  // namespace weft::decode
