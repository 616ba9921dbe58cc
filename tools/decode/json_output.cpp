// One JSON object on a line for each message, for programs.
#include <set>

#include "tools/decode/outputs.hpp"
#include "tools/decode/rules.hpp"

namespace weft::decode {
namespace {

// Writes values straight into a line, which is many times quicker than building a document for each.
class Line {
public:
    Line& key(std::string_view name) {
        string(name);
        text_ += ':';
        return *this;
    }
    // The sink's strings hold no control character.
    void string(std::string_view value) {
        literal("\"");
        for (const char letter : value) {
            if (letter == '"' || letter == '\\') text_ += '\\';
            text_ += letter;
        }
        text_ += '"';
    }
    void number(std::uint64_t value) { literal(std::to_string(value)); }
    void value(std::string_view text, std::optional<std::uint64_t> count) {
        count ? number(*count) : string(text);
    }
    // Also opens an object or an array.
    void literal(std::string_view text) {
        if (text_.back() != ':' && text_.back() != '{' && text_.back() != '[') text_ += ',';
        text_ += text;
    }
    void close(char bracket) { text_ += bracket; }
    std::string_view finish() { return text_ += "}\n"; }

private:
    std::string text_ = "{";
};

void add_finding(Line& line, const Finding& finding, const Message* message) {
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

void add_field(Line& line, const Field& field) {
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

Line begin(std::string_view type, const Stamp& stamp, std::string_view op, Crc crc = Crc::off) {
    Line line;
    line.key("type").string(type);
    line.key("frame").number(stamp.frame);
    line.key("time").literal(seconds(stamp.time));
    line.key("op").string(op);
    line.key("crc").string(name_of(crc));
    return line;
}

void add_party(Line& line, const Connection& connection, std::size_t end) {
    line.key("protocol").string(connection.protocol == Protocol::iwarp ? "iwarp" : "roce");
    line.key("connection").number(connection.number);
    line.key("side").string(connection.name_of(end));
}

class JsonOutput final : public Sink {
public:
    JsonOutput(std::FILE* out, Style style) : out_(out), style_(style) {}

    void on_connection(const Connection&) override {}

    void on_message(const Message& message) override {
        Line line = begin("message", message.stamp, message.op, message.crc);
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
            if (!field.kind->key.empty()) line.key(field.kind->key).value(field.value, field.number);
        }
        line.key("findings").literal("[");
        for (const Finding& finding : message.findings) add_finding(line, finding, &message);
        line.close(']');
        if (style_.verbose) {
            line.key("fields").literal("[");
            for (const Field& field : message.fields) add_field(line, field);
            line.close(']');
        }
        write_out(out_, line.finish());
    }

    void on_event(const Event& event) override {
        if (!style_.events) return;
        Line line = begin("event", event.stamp, event.op);
        add_no_ends(line);
        if (event.connection) add_party(line, *event.connection, event.end);
        if (event.request != 0) line.key("post").number(event.request);
        if (event.cause != 0) line.key("packet").number(event.cause);
        line.key("details").literal("{");
        std::set<std::string_view> keys;
        for (const Event::Detail& detail : event.details) {
            if (keys.insert(detail.key).second) line.key(detail.key).value(detail.value, detail.number);
        }
        line.close('}');
        line.key("findings").literal("[]");
        write_out(out_, line.finish());
    }

    void on_finding(const Stamp& stamp, const Finding& finding) override {
        if (finding.rule == rules::truncated.name) {
            write_out(stderr, fmt::format("weft: {}\n", sentence(finding)));
        } else if (!style_.verbose) {
            write_out(stderr, fmt::format("weft: frame {}: {}\n", stamp.frame, sentence(finding)));
        }
        if (!style_.verbose) return;
        Line line = begin("finding", stamp, "finding");
        add_no_ends(line);
        line.key("findings").literal("[");
        add_finding(line, finding, nullptr);
        line.close(']');
        write_out(out_, line.finish());
    }

    void finish(const Totals&) override {}

private:
    static void add_no_ends(Line& line) {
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
