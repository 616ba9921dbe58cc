// Writes the fixed page of page/, and then the capture as blocks of compressed JSON, which page/capture.js
// reads.
//
// Each `rows` block, which the browser unpacks at once, is followed by a `details` block with one entry for
// each of its rows, which it unpacks when one is chosen. Both are in base64, so no text can become markup.
#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "core/base/json_writer.hpp"
#include "tools/cli/decode/outputs.hpp"

namespace weft::decode {
namespace {

constexpr std::string_view page =
#include "tools/cli/decode/page/html_page.inc"
    ;

constexpr std::size_t block_size = std::size_t{512} * 1024;
// Payloads would make a long capture's page too large to open, so a long message loses its middle.
constexpr std::size_t generous_until = std::size_t{16} * 1024 * 1024;
constexpr std::size_t generous_head = 4352;  // Any RoCE packet fits.
constexpr std::size_t frugal_head = 320;     // Any headers fit, and any CM message.
constexpr std::size_t tail_size = 16;

std::string base64(ByteView bytes) {
    constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    std::string text;
    for (std::size_t at = 0; at < bytes.size(); at += 3) {
        const std::size_t count = std::min<std::size_t>(3, bytes.size() - at);
        unsigned group = 0;
        for (std::size_t i = 0; i < count; ++i)
            group |= std::to_integer<unsigned>(bytes[at + i]) << (16 - 8 * i);
        for (std::size_t i = 0; i < 4; ++i) text += i <= count ? digits[group >> (18 - 6 * i) & 63] : '=';
    }
    return text;
}

void write_block(std::FILE* file, std::string_view kind, const std::string& json) {
    uLongf size = compressBound(json.size());
    std::vector<std::byte> packed(size);
    if (compress2(reinterpret_cast<Bytef*>(packed.data()), &size, reinterpret_cast<const Bytef*>(json.data()),
                  json.size(), Z_BEST_SPEED) != Z_OK) {
        throw std::bad_alloc();
    }
    write_out(file, fmt::format("<script type=\"text/plain\" class=\"{}\">{}</script>\n", kind,
                                base64(std::span{packed}.first(size))));
}

std::string without_controls(std::string_view text) {
    std::string plain{text};
    std::ranges::replace_if(plain, [](unsigned char letter) { return letter < ' '; }, '?');
    return plain;
}

class HtmlOutput final : public Sink {
public:
    HtmlOutput(std::function<std::FILE*()> open, Style style, std::string_view capture_name)
        : open_(std::move(open)), style_(style) {
        rows_.open_array("capture", without_controls(capture_name), style.summary).close();
    }

    [[nodiscard]] bool wants_summaries() const override { return true; }

    void on_files(std::span<const std::string> names) override {
        for (const std::string& name : names) rows_.open_array("file", without_controls(name)).close();
    }

    void on_connection(const Connection& connection) override {
        rows_.open_array("connection", connection.number, name_of(connection.protocol));
        for (const std::size_t end : {0, 1})
            rows_.open_array(connection.name_of(end), connection.address_of(end)).close();
        rows_.close();
        flush_if_full();
    }

    void on_message(const Message& message) override {
        details_.open_array(message.size, message.bytes.size());
        add_bytes(message.bytes);
        details_.open_array();
        for (const Field& field : message.fields) {
            details_.open_array(number_of(field), field.offset, field.length, field.value);
            if (field.bits != 0) details_.elements(field.bit, field.bits);
            details_.close();
        }
        details_.close().close();

        open_row("message", message.stamp)
            .elements(message.connection.number, message.sender, message.op, message.title, message.summary)
            .open_object();
        if (message.crc) rows_.member("crc", name_of(*message.crc));
        if (message.transfer.operation && !message.transfer.is_duplicate)
            rows_.member("bytes", message.payload_size);
        add_frame("post", message.request);
        if (message.answers) rows_.member("answers", message.answers->number);
        if (!message.copies.empty()) {
            rows_.array("copies");
            for (const Stamp& copy : message.copies)
                rows_.open_array(copy.frame.to_string(), copy.time.count()).close();
            rows_.close();
        }
        add_findings(message.findings);
        close_row();
    }

    void on_event(const Event& event) override {
        if (!style_.events) return;
        details_.open_array();
        for (const Event::Detail& detail : event.details)
            details_.open_array(detail.key, detail.value).close();
        details_.close();

        open_row("event", event.stamp)
            .elements(event.connection ? event.connection->number : 0, event.end, event.op, event.title,
                      event.summary)
            .open_object();
        add_frame("post", event.request);
        add_frame("cause", event.cause);
        close_row();
    }

    void on_finding(const Stamp& stamp, const Finding& finding, const std::optional<Party>& party) override {
        details_.open_array().close();
        open_row("finding", stamp)
            .elements(party ? party->connection.number : 0, 0, name_of(finding.severity), finding.rule,
                      finding.text)
            .open_object();
        add_findings({&finding, 1});
        close_row();
    }

    void on_summary(const Summary& summary) override {
        rows_.open_array("summary", summary.connection.number, summary.shows_retransmissions);
        for (const Summary::Side& side : summary.sides) {
            rows_.open_array(side.retransmissions).open_array();
            for (std::size_t i = 0; i < operation_names.size(); ++i) {
                const auto [operations, bytes] = side.traffic.at(i);
                if (operations != 0 || bytes != 0)
                    rows_.open_array(operation_names.at(i), operations, bytes).close();
            }
            rows_.close().open_array();
            for (std::size_t i = 0; i < stage_names.size(); ++i) {
                const auto [count, median, worst] = side.times.at(i);
                if (count != 0)
                    rows_.open_array(stage_names.at(i), count, median.count(), worst.count()).close();
            }
            rows_.close().close();
        }
        rows_.close();
        flush_if_full();
    }

    void finish(const Totals& totals) override {
        rows_.open_array("totals", totals.messages, totals.events, totals.errors, totals.warnings);
        for (const std::string& line : what_was_captured(totals)) rows_.elements(line);
        rows_.close();
        flush();
    }

private:
    // A row ends with an object, for what only some rows have.
    JsonWriter& open_row(std::string_view kind, const Stamp& stamp) {
        return rows_.open_array(kind, stamp.frame.to_string(), stamp.time.count());
    }

    void close_row() {
        rows_.close().close();
        flush_if_full();
    }

    void add_frame(std::string_view key, FrameId frame) {
        if (frame) rows_.member(key, frame.to_string());
    }

    void add_findings(std::span<const Finding> findings) {
        if (findings.empty()) return;
        rows_.array("findings");
        for (const Finding& finding : findings) {
            rows_.open_array(name_of(finding.severity), finding.rule, finding.text, finding.source);
            if (finding.about) rows_.elements(finding.about->number);
            rows_.close();
        }
        rows_.close();
    }

    void add_bytes(ByteView bytes) {
        const std::size_t head = bytes_kept_ < generous_until ? generous_head : frugal_head;
        const std::size_t tail = bytes.size() > head + tail_size ? tail_size : 0;
        const ByteView start = tail == 0 ? bytes : bytes.first(head);
        bytes_kept_ += start.size() + tail;
        details_.elements(base64(start), base64(bytes.last(tail)));
    }

    // A kind is described before the first row that uses it: a flag once for each value, and any other once.
    std::size_t number_of(const Field& field) {
        const FieldKind& kind = *field.kind;
        const auto [entry, is_new] = kinds_.try_emplace({&kind, field.is_clear_flag()}, kinds_.size());
        if (is_new)
            rows_.open_array("field", name_of(kind.layer), kind.name, field.explanation(), kind.source)
                .close();
        return entry->second;
    }

    void flush_if_full() {
        if (rows_.size() + details_.size() >= block_size) flush();
    }

    void flush() {
        if (file_ == nullptr) {
            file_ = open_();
            write_out(file_, page);
        }
        write_block(file_, "rows", rows_.take());
        write_block(file_, "details", details_.take());
    }

    std::function<std::FILE*()> open_;
    Style style_;
    std::FILE* file_ = nullptr;
    JsonWriter rows_{'['};
    JsonWriter details_{'['};
    std::map<std::pair<const FieldKind*, bool>, std::size_t> kinds_;
    std::size_t bytes_kept_ = 0;
};

}  // namespace

std::unique_ptr<Sink> make_html_output(std::function<std::FILE*()> open, Style style,
                                       std::string_view capture_name) {
    return std::make_unique<HtmlOutput>(std::move(open), style, capture_name);
}

}  // namespace weft::decode
