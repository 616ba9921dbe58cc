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

class HtmlOutput final : public Sink {
public:
    HtmlOutput(std::function<std::FILE*()> open, Style style, std::string_view capture_name)
        : open_(std::move(open)), style_(style) {
        std::string name{capture_name};
        std::ranges::replace_if(name, [](unsigned char letter) { return letter < ' '; }, '?');
        rows_.open_array("capture", name).close();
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
            details_.open_array(number_of(*field.kind), field.offset, field.length, field.value).close();
        }
        details_.close().close();

        open_row("message", message.stamp)
            .elements(message.connection.number, message.sender, message.op, message.title, message.summary)
            .elements(message.request, 0, name_of(message.crc));
        for (const Finding& finding : message.findings) add_finding(finding);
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
            .elements(event.request, event.cause, "");
        close_row();
    }

    void on_finding(const Stamp& stamp, const Finding& finding) override {
        details_.open_array().close();
        open_row("finding", stamp)
            .elements(0, 0, name_of(finding.severity), finding.rule, finding.text, 0, 0, "");
        add_finding(finding);
        close_row();
    }

    void finish(const Totals& totals) override {
        rows_.open_array("totals", totals.messages, totals.events, totals.errors, totals.warnings).close();
        flush();
    }

private:
    JsonWriter& open_row(std::string_view kind, const Stamp& stamp) {
        return rows_.open_array(kind, stamp.frame, stamp.time.count());
    }

    void close_row() {
        rows_.close();
        flush_if_full();
    }

    void add_finding(const Finding& finding) {
        rows_.open_array(name_of(finding.severity), finding.rule, finding.text, finding.source).close();
    }

    void add_bytes(ByteView bytes) {
        const std::size_t head = bytes_kept_ < generous_until ? generous_head : frugal_head;
        const std::size_t tail = bytes.size() > head + tail_size ? tail_size : 0;
        const ByteView start = tail == 0 ? bytes : bytes.first(head);
        bytes_kept_ += start.size() + tail;
        details_.elements(base64(start), base64(bytes.last(tail)));
    }

    // A kind is described once, before the first row that uses it.
    std::size_t number_of(const FieldKind& kind) {
        const auto [entry, is_new] = kinds_.try_emplace(&kind, kinds_.size());
        if (is_new)
            rows_.open_array("field", name_of(kind.layer), kind.name, kind.explanation, kind.source).close();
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
    std::map<const FieldKind*, std::size_t> kinds_;
    std::size_t bytes_kept_ = 0;
};

}  // namespace

std::unique_ptr<Sink> make_html_output(std::function<std::FILE*()> open, Style style,
                                       std::string_view capture_name) {
    return std::make_unique<HtmlOutput>(std::move(open), style, capture_name);
}

}  // namespace weft::decode
