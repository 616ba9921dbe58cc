// Writes JSON straight into a string, which is many times quicker than building a document.
#pragma once

#include <concepts>
#include <string>
#include <string_view>

namespace weft {

// A value is a string, an integer, a bool or a `Literal`. The writer puts in the commas.
class JsonWriter {
public:
    enum class Layout : bool { one_line, indented };
    // This text is JSON already.
    struct Literal {
        std::string text;
    };
    static Literal fixed(double number, int decimals);

    // `bracket` opens the outermost object or array.
    explicit JsonWriter(char bracket, Layout layout = Layout::one_line) : layout_(layout) { open(bracket); }

    // These three add a member to an object. `close` ends the object or array that they open.
    JsonWriter& member(std::string_view name, const auto& value) { return key(name).elements(value); }
    JsonWriter& object(std::string_view name) { return key(name).open('{'); }
    JsonWriter& array(std::string_view name) { return key(name).open('['); }

    // These three add to an array.
    JsonWriter& elements(const auto&... values) {
        (put(values), ...);
        return *this;
    }
    JsonWriter& open_object() { return open('{'); }
    JsonWriter& open_array(const auto&... values) { return open('[').elements(values...); }

    JsonWriter& close();
    [[nodiscard]] std::size_t size() const { return text_.size(); }
    // Closes all that is open and returns the text. The writer then begins again.
    std::string take();

private:
    JsonWriter& key(std::string_view name);
    JsonWriter& open(char bracket);
    void begin_value();
    void break_line();
    // Any bytes are safe here: controls are escaped, and each byte that is not UTF-8 becomes U+FFFD.
    void put(std::string_view text);
    void put(const Literal& literal);
    void put(std::same_as<bool> auto truth) { put(Literal{truth ? "true" : "false"}); }
    template <std::integral T>
        requires(!std::same_as<T, bool>)
    void put(T number) {
        put(Literal{std::to_string(number)});
    }

    Layout layout_;
    std::string text_;
    std::string closers_;  // It has a bracket for each object and array that is open.
};

}  // namespace weft
