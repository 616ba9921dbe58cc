// One JSON object on a line for each message, for programs.
#include <set>

#include "tools/cli/decode/json_writer.hpp"
#include "tools/cli/decode/outputs.hpp"
#include "tools/cli/decode/rules.hpp"

namespace weft::decode {
namespace {

void add_value(JsonWriter& line, std::string_view key, std::string_view text,
               std::optional<std::uint64_t> count) {
    count ? line.key(key).number(*count) : line.key(key).string(text);
}

void add_finding(JsonWriter& line, const Finding& finding, const Message* message) {
    line.literal("{");
    line.key("severity").string(name_of(finding.severity));
    line.key("rule").string(finding.rule);
    line.key("text").string(finding.text);
    if (!finding.source.empty()) line.key("source").string(finding.source);
    if (finding.culprit && message != nullptr) {
        line.key("at_fault").string(*finding.culprit == message->sender ? "src" : "dst");
    }
    line.close('}');
}

void add_field(JsonWriter& line, const Field& field) {
    line.literal("{");
    line.key("layer").string(name_of(field.kind->layer));
    line.key("name").string(field.kind->name);
    line.key("offset").number(field.offset);
    line.key("length").number(field.length);
    line.key("value").string(field.value);
    line.key("explanation").string(field.kind->explanation);
    if (!field.kind->source.empty()) line.key("source").string(field.kind->source);
    line.close('}');
}

JsonWriter begin(std::string_view type, const Stamp& stamp, std::string_view op, Crc crc = Crc::off) {
    JsonWriter line{'{'};
    line.key("type").string(type);
    line.key("frame").number(stamp.frame);
    line.key("time").literal(seconds(stamp.time));
    line.key("op").string(op);
    line.key("crc").string(name_of(crc));
    return line;
}

void add_party(JsonWriter& line, const Connection& connection, std::size_t end) {
    line.key("protocol").string(connection.protocol == Protocol::iwarp ? "iwarp" : "roce");
    line.key("connection").number(connection.number);
    line.key("side").string(connection.name_of(end));
}

class JsonOutput final : public Sink {
public:
    JsonOutput(std::FILE* out, Style style) : out_(out), style_(style) {}

    void on_connection(const Connection&) override {}

    void on_message(const Message& message) override {
        JsonWriter line = begin("message", message.stamp, message.op, message.crc);
        line.key("src").string(message.source.to_string());
        line.key("dst").string(message.destination.to_string());
        add_party(line, message.connection, message.sender);
        line.key("title").string(message.title);
        line.key("summary").string(message.summary);
        line.key("length").number(message.payload_size);
        line.key("size").number(message.size);
        if (message.bytes.size() < message.size) line.key("captured").number(message.bytes.size());
        if (message.request != 0) line.key("post").number(message.request);
        for (const Field& field : message.fields) {
            if (!field.kind->key.empty()) add_value(line, field.kind->key, field.value, field.number);
        }
        line.key("findings").literal("[");
        for (const Finding& finding : message.findings) add_finding(line, finding, &message);
        line.close(']');
        if (style_.verbose) {
            line.key("fields").literal("[");
            for (const Field& field : message.fields) add_field(line, field);
            line.close(']');
        }
        write_out(out_, line.take() + '\n');
    }

    void on_event(const Event& event) override {
        if (!style_.events) return;
        JsonWriter line = begin("event", event.stamp, event.op);
        add_no_ends(line);
        if (event.connection) add_party(line, *event.connection, event.end);
        if (event.request != 0) line.key("post").number(event.request);
        if (event.cause != 0) line.key("packet").number(event.cause);
        line.key("details").literal("{");
        std::set<std::string_view> keys;
        for (const Event::Detail& detail : event.details) {
            if (keys.insert(detail.key).second) add_value(line, detail.key, detail.value, detail.number);
        }
        line.close('}');
        line.key("findings").literal("[]");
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
        line.key("findings").literal("[");
        add_finding(line, finding, nullptr);
        line.close(']');
        write_out(out_, line.take() + '\n');
    }

    void finish(const Totals&) override {}

private:
    static void add_no_ends(JsonWriter& line) {
        line.key("src").literal("null");
        line.key("dst").literal("null");
    }

    std::FILE* out_;
    Style style_;
};

}  // namespace

std::unique_ptr<Sink> make_json_output(std::FILE* out, Style style) {
    return std::make_unique<JsonOutput>(out, style);
}

}  // namespace weft::decode
