// Writes JSON straight into a string, which is many times quicker than building a document.
#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <utility>

namespace weft::decode {

// It puts in the commas. The caller closes what it opens.
class JsonWriter {
public:
    explicit JsonWriter(char bracket) : text_(1, bracket) {}

    JsonWriter& key(std::string_view name) {
        string(name);
        text_ += ':';
        return *this;
    }
    // Only a file's name can hold a control character here.
    void string(std::string_view value) {
        literal("\"");
        for (const char letter : value) {
            if (letter == '"' || letter == '\\') text_ += '\\';
            text_ += static_cast<unsigned char>(letter) < ' ' ? '?' : letter;
        }
        text_ += '"';
    }
    void number(std::integral auto value) { literal(std::to_string(value)); }
    // Also opens an object or an array.
    void literal(std::string_view text) {
        if (text_.back() != ':' && text_.back() != '{' && text_.back() != '[') text_ += ',';
        text_ += text;
    }
    void close(char bracket) { text_ += bracket; }

    [[nodiscard]] std::size_t size() const { return text_.size(); }
    // Closes the outermost bracket, and begins again.
    std::string take() {
        const char bracket = text_.front();
        close(bracket == '{' ? '}' : ']');
        return std::exchange(text_, std::string(1, bracket));
    }

private:
    std::string text_;
};

}  // namespace weft::decode
