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

void add_finding(JsonWriter& line, const Finding& finding, const Message* message) {
    line.open_object().member("severity", name_of(finding.severity));
    line.member("rule", finding.rule);
    line.member("text", finding.text);
    if (!finding.source.empty()) line.member("source", finding.source);
    if (finding.culprit && message != nullptr) {
        line.member("at_fault", *finding.culprit == message->sender ? "src" : "dst");
    }
    line.close();
}

void add_field(JsonWriter& line, const Field& field) {
    line.open_object().member("layer", name_of(field.kind->layer));
    line.member("name", field.kind->name);
    line.member("offset", field.offset);
    line.member("length", field.length);
    line.member("value", field.value);
    line.member("explanation", field.kind->explanation);
    if (!field.kind->source.empty()) line.member("source", field.kind->source);
    line.close();
}

JsonWriter begin(std::string_view type, const Stamp& stamp, std::string_view op, Crc crc = Crc::off) {
    JsonWriter line{'{'};
    line.member("type", type);
    line.member("frame", stamp.frame);
    line.member("time", JsonWriter::Literal{seconds(stamp.time)});
    line.member("op", op);
    line.member("crc", name_of(crc));
    return line;
}

void add_party(JsonWriter& line, const Connection& connection, std::size_t end) {
    line.member("protocol", connection.protocol == Protocol::iwarp ? "iwarp" : "roce");
    line.member("connection", connection.number);
    line.member("side", connection.name_of(end));
}

class JsonOutput final : public Sink {
public:
    JsonOutput(std::FILE* out, Style style) : out_(out), style_(style) {}

    void on_connection(const Connection&) override {}

    void on_message(const Message& message) override {
        JsonWriter line = begin("message", message.stamp, message.op, message.crc);
        line.member("src", message.source.to_string());
        line.member("dst", message.destination.to_string());
        add_party(line, message.connection, message.sender);
        line.member("title", message.title);
        line.member("summary", message.summary);
        line.member("length", message.payload_size);
        line.member("size", message.size);
        if (message.bytes.size() < message.size) line.member("captured", message.bytes.size());
        if (message.request != 0) line.member("post", message.request);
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
        if (!style_.events) return;
        JsonWriter line = begin("event", event.stamp, event.op);
        add_no_ends(line);
        if (event.connection) add_party(line, *event.connection, event.end);
        if (event.request != 0) line.member("post", event.request);
        if (event.cause != 0) line.member("packet", event.cause);
        line.object("details");
        std::set<std::string_view> keys;
        for (const Event::Detail& detail : event.details) {
            if (keys.insert(detail.key).second) add_value(line, detail.key, detail.value, detail.number);
        }
        line.close().array("findings");
        write_out(out_, line.take() + '\n');
    }

    void on_finding(const Stamp& stamp, const Finding& finding) override {
        if (finding.rule == rules::truncated.name) {
            write_out(stderr, fmt::format("weft: {}\n", sentence(finding)));
        } else if (!style_.verbose) {
            write_out(stderr, fmt::format("weft: frame {}: {}\n", stamp.frame, sentence(finding)));
        }
        if (!style_.verbose) return;
        JsonWriter line = begin("finding", stamp, "finding");
        add_no_ends(line);
        add_finding(line.array("findings"), finding, nullptr);
        write_out(out_, line.take() + '\n');
    }

    void finish(const Totals&) override {}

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
