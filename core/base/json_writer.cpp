#include "core/base/json_writer.hpp"

#include <fmt/core.h>

#include <bit>
#include <cstdint>
#include <utility>

namespace weft {
namespace {

// Returns the length of the character of several bytes that begins `text`, or 0 (RFC 3629 §4).
std::size_t utf8_length(std::string_view text) {
    const auto at = [&](std::size_t i) { return static_cast<std::uint8_t>(text[i]); };
    const std::size_t length = std::countl_one(at(0));
    if (at(0) < 0xc2 || at(0) > 0xf4 || text.size() < length) return 0;
    for (std::size_t i = 1; i < length; ++i) {
        if (at(i) >> 6 != 2) return 0;
    }
    const bool is_overlong = (at(0) == 0xe0 && at(1) < 0xa0) || (at(0) == 0xf0 && at(1) < 0x90);
    const bool is_no_character = (at(0) == 0xed && at(1) > 0x9f) || (at(0) == 0xf4 && at(1) > 0x8f);
    return is_overlong || is_no_character ? 0 : length;
}

}  // namespace

JsonWriter::Literal JsonWriter::fixed(double number, int decimals) {
    return {fmt::format("{:.{}f}", number, decimals)};
}

void JsonWriter::break_line() {
    if (layout_ == Layout::indented) text_.append("\n").append(2 * closers_.size(), ' ');
}

void JsonWriter::begin_value() {
    if (text_.empty() || text_.back() == ':' || text_.back() == ' ') return;  // It follows its key.
    if (text_.back() != '{' && text_.back() != '[') text_ += ',';
    break_line();
}

JsonWriter& JsonWriter::key(std::string_view name) {
    put(name);
    text_ += layout_ == Layout::indented ? ": " : ":";
    return *this;
}

JsonWriter& JsonWriter::open(char bracket) {
    begin_value();
    text_ += bracket;
    closers_ += bracket == '{' ? '}' : ']';
    return *this;
}

JsonWriter& JsonWriter::close() {
    const char closer = closers_.back();
    closers_.pop_back();
    if (text_.back() != '{' && text_.back() != '[') break_line();
    text_ += closer;
    return *this;
}

std::string JsonWriter::take() {
    while (!closers_.empty()) close();
    std::string text = std::exchange(text_, {});
    open(text.front());
    return text;
}

void JsonWriter::put(const Literal& literal) {
    begin_value();
    text_ += literal.text;
}

void JsonWriter::put(std::string_view text) {
    begin_value();
    text_ += '"';
    for (std::size_t at = 0; at < text.size(); ++at) {
        const auto code = static_cast<std::uint8_t>(text[at]);
        if (code < ' ') {
            text_ += fmt::format("\\u{:04x}", code);
        } else if (code < 0x80) {
            if (code == '"' || code == '\\') text_ += '\\';
            text_ += text[at];
        } else if (const std::size_t length = utf8_length(text.substr(at)); length != 0) {
            text_ += text.substr(at, length);
            at += length - 1;
        } else {
            text_ += "\uFFFD";
        }
    }
    text_ += '"';
}

}  // namespace weft
