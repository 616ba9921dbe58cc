// The decoder's output for programs: each message is one JSON object on a line.
#include <set>

#include "core/base/json_writer.hpp"
#include "tools/cli/decode/outputs.hpp"
#include "tools/cli/decode/rules.hpp"

namespace weft::decode {
namespace {

void add_value(JsonWriter& line, std::string_view key, std::string_view text,
               std::optional<std::uint64_t> count) {
    count ? line.member(key, *count) : line.member(key, text);
}

// A frame of a joined file has the file's number beside it.
void add_frame(JsonWriter& line, const std::string& key, FrameId frame) {
    if (!frame) return;
    line.member(key, frame.number);
    if (frame.file != 0) line.member(key + "_file", frame.file);
}

void add_stamp(JsonWriter& line, const Stamp& stamp) {
    if (stamp.frame.file != 0) line.member("file", stamp.frame.file);
    line.member("frame", stamp.frame.number);
    line.member("time", JsonWriter::Literal{seconds(stamp.time)});
}

void add_finding(JsonWriter& line, const Finding& finding, const Message* message) {
    line.open_object().member("severity", name_of(finding.severity));
    line.member("rule", finding.rule);
    line.member("text", finding.text);
    if (!finding.source.empty()) line.member("source", finding.source);
    if (finding.culprit && message != nullptr) {
        line.member("at_fault", *finding.culprit == message->sender ? "src" : "dst");
    }
    if (finding.about) add_frame(line, "about", finding.about->frame);
    line.close();
}

void add_field(JsonWriter& line, const Field& field) {
    line.open_object().member("layer", name_of(field.kind->layer));
    line.member("name", field.kind->name);
    line.member("offset", field.offset);
    line.member("length", field.length);
    if (field.bits != 0) line.member("bit", field.bit).member("bits", field.bits);
    line.member("value", field.value);
    line.member("explanation", field.explanation());
    if (!field.kind->source.empty()) line.member("source", field.kind->source);
    line.close();
}

JsonWriter begin(std::string_view type, const Stamp& stamp, std::string_view op, Crc crc = Crc::off) {
    JsonWriter line{'{'};
    line.member("type", type);
    add_stamp(line, stamp);
    line.member("op", op);
    line.member("crc", name_of(crc));
    return line;
}

void add_party(JsonWriter& line, const Connection& connection, std::size_t end) {
    line.member("protocol", connection.protocol == Protocol::iwarp ? "iwarp" : "roce");
    line.member("connection", connection.number);
    line.member("side", connection.name_of(end));
}

void add_times(JsonWriter& line, const Summary::Side& side) {
    const auto in_seconds = [](Duration time) {
        return JsonWriter::fixed(std::chrono::duration<double>{time}.count(), 9);
    };
    for (std::size_t i = 0; i < stage_names.size(); ++i) {
        const auto [count, median, worst] = side.times.at(i);
        if (count == 0) continue;
        std::string key{stage_names.at(i)};
        std::ranges::replace(key, ' ', '_');
        line.object(key).member("count", count).member("median", in_seconds(median));
        line.member("worst", in_seconds(worst)).close();
    }
}

class JsonOutput final : public Sink {
public:
    JsonOutput(std::FILE* out, Style style) : out_(out), style_(style) {}

    [[nodiscard]] bool wants_fields() const override { return !style_.summary; }
    [[nodiscard]] bool wants_summaries() const override { return style_.summary; }

    void on_message(const Message& message) override {
        if (style_.summary) return;
        JsonWriter line = begin("message", message.stamp, message.op, message.crc.value_or(Crc::off));
        line.member("src", message.source.to_string());
        line.member("dst", message.destination.to_string());
        add_party(line, message.connection, message.sender);
        line.member("title", message.title);
        line.member("summary", message.summary);
        line.member("length", message.payload_size);
        line.member("size", message.size);
        if (message.bytes.size() < message.size) line.member("captured", message.bytes.size());
        add_frame(line, "post", message.request);
        if (message.answers) add_frame(line, "request", message.answers->frame);
        if (message.stamp.frame.file != 0) {
            line.array("copies");
            for (const Stamp& copy : message.copies) {
                add_stamp(line.open_object(), copy);
                line.close();
            }
            line.close();
        }
        for (const Field& field : message.fields) {
            if (!field.kind->key.empty()) add_value(line, field.kind->key, field.value, field.number);
        }
        line.array("findings");
        for (const Finding& finding : message.findings) add_finding(line, finding, &message);
        line.close();
        if (style_.verbose) {
            line.array("fields");
            for (const Field& field : message.fields) add_field(line, field);
        }
        write_out(out_, line.take() + '\n');
    }

    void on_event(const Event& event) override {
        if (!style_.events || style_.summary) return;
        JsonWriter line = begin("event", event.stamp, event.op);
        add_no_ends(line);
        if (event.connection) add_party(line, *event.connection, event.end);
        add_frame(line, "post", event.request);
        add_frame(line, "packet", event.cause);
        line.object("details");
        std::set<std::string_view> keys;
        for (const Event::Detail& detail : event.details) {
            if (keys.insert(detail.key).second) add_value(line, detail.key, detail.value, detail.number);
        }
        line.close().array("findings");
        write_out(out_, line.take() + '\n');
    }

    void on_finding(const Stamp& stamp, const Finding& finding, const std::optional<Party>&) override {
        const bool is_a_line = style_.verbose && !style_.summary;
        if (finding.rule == rules::truncated.name || (!is_a_line && !stamp.frame)) {
            write_out(stderr, fmt::format("weft: {}\n", sentence(finding)));
        } else if (!is_a_line) {
            write_out(stderr,
                      fmt::format("weft: frame {}: {}\n", stamp.frame.to_string(), sentence(finding)));
        }
        if (!is_a_line) return;
        JsonWriter line = begin("finding", stamp, "finding");
        add_no_ends(line);
        add_finding(line.array("findings"), finding, nullptr);
        write_out(out_, line.take() + '\n');
    }

    // Each side of the connection has a line.
    void on_summary(const Summary& summary) override {
        for (const std::size_t end : {0, 1}) {
            const Summary::Side& side = summary.sides.at(end);
            JsonWriter line{'{'};
            add_party(line.member("type", "summary"), summary.connection, end);
            line.member("src", summary.connection.address_of(end));
            line.member("dst", summary.connection.address_of(1 - end));
            line.object("operations");
            for (std::size_t i = 0; i < operation_names.size(); ++i) {
                const auto [operations, bytes] = side.traffic.at(i);
                if (operations != 0 || bytes != 0)
                    line.object(operation_names.at(i))
                        .member("count", operations)
                        .member("bytes", bytes)
                        .close();
            }
            line.close().member(
                "retransmissions",
                JsonWriter::Literal{summary.shows_retransmissions ? std::to_string(side.retransmissions)
                                                                  : "null"});
            add_times(line.object("times"), side);
            write_out(out_, line.take() + '\n');
        }
    }

    void finish(const Totals& totals) override {
        for (const std::string& line : what_was_captured(totals))
            write_out(stderr, fmt::format("weft: no iWARP or RoCEv2 message. {}\n", line));
    }

private:
    static void add_no_ends(JsonWriter& line) {
        line.member("src", JsonWriter::Literal{"null"}).member("dst", JsonWriter::Literal{"null"});
    }

    std::FILE* out_;
    Style style_;
};

}  // namespace

std::unique_ptr<Sink> make_json_output(std::FILE* out, Style style) {
    return std::make_unique<JsonOutput>(out, style);
}

}  // namespace weft::decode
