// The decoder's output for people: each message is one line of text.
#include <system_error>
#include <utility>

#include "tools/cli/decode/outputs.hpp"
#include "tools/cli/decode/rules.hpp"

namespace weft::decode {
namespace {

class TextOutput final : public Sink {
public:
    TextOutput(std::FILE* out, Style style) : out_(out), style_(style) {}

    [[nodiscard]] bool wants_fields() const override { return style_.verbose; }

    void on_connection(const Connection& connection) override {
        write_out(out_,
                  fmt::format("Connection {}: {}, {} {}, {} {}\n", connection.number,
                              name_of(connection.protocol), connection.name_of(0), connection.address_of(0),
                              connection.name_of(1), connection.address_of(1)));
    }

    void on_message(const Message& message) override {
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
            text += name_of(message.crc);
        }
        if (message.request != 0 && !style_.brief) text += fmt::format(" [post {}]", message.request);
        text += '\n';
        for (const Field& field : message.fields) {
            text += fmt::format("{}{:>5}  {:<8}{:<27}{}\n", indent(), field.offset,
                                name_of(field.kind->layer), field.kind->name, field.value);
        }
        for (const Finding& finding : message.findings)
            text += fmt::format("{}{}\n", indent(), sentence(finding));
        write_out(out_, text);
    }

    void on_event(const Event& event) override {
        if (!style_.events) return;
        const std::string party = event.connection ? fmt::format("#{} {}", event.connection->number,
                                                                 event.connection->name_of(event.end))
                                                   : "";
        std::string text = fmt::format("{}{:<21}* {}{}{}", columns(event.stamp), party, event.title,
                                       event.summary.empty() ? "" : ": ", event.summary);
        if (!style_.brief) {
            if (event.request != 0 && event.request != event.stamp.frame)
                text += fmt::format(" [post {}]", event.request);
            if (event.cause != 0) text += fmt::format(" [packet {}]", event.cause);
        }
        write_out(out_, text + '\n');
    }

    void on_finding(const Stamp& stamp, const Finding& finding) override {
        if (finding.rule != rules::truncated.name)
            return write_out(out_, columns(stamp) + sentence(finding) + '\n');
        (void)std::fflush(out_);
        write_out(stderr, fmt::format("weft: {}\n", sentence(finding)));
    }

    void finish(const Totals& totals) override {
        std::string text = totals.messages == 0 ? "No iWARP or RoCEv2 message"
                                                : fmt::format("{} on {}", counted(totals.messages, "message"),
                                                              counted(totals.connections, "connection"));
        if (!style_.brief) text += " in " + counted(totals.frames, "frame");
        write_out(out_, fmt::format("{}; {}, {}\n", text, counted(totals.errors, "error"),
                                    counted(totals.warnings, "warning")));
    }

private:
    [[nodiscard]] std::string columns(const Stamp& stamp) const {
        return style_.brief ? "" : fmt::format("{:>6} {:>10}  ", stamp.frame, seconds(stamp.time));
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

void write_out(std::FILE* out, std::string_view text) {
    if (std::fwrite(text.data(), 1, text.size(), out) == text.size()) return;
    throw std::system_error{errno, std::generic_category(), "cannot write the output"};
}

}  // namespace weft::decode
