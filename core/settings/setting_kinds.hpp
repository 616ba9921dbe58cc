// The kinds of value that a setting can take. Each reads text, writes it, and says what it accepts.
#pragma once

#include <chrono>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/settings/settings.hpp"

namespace weft::kind {

struct Switch {
    using Value = bool;

    static std::optional<Value> parse(std::string_view text);
    static std::string show(Value value);
    static std::string accepts();
};

struct Number {
    using Value = std::uint64_t;
    Value least;
    Value most;

    [[nodiscard]] std::optional<Value> parse(std::string_view text) const;
    static std::string show(Value value);
    [[nodiscard]] std::string accepts() const;
};

// A size is in bytes. The word "unlimited" is accepted if `most` is `unlimited`.
struct Size {
    using Value = std::uint64_t;
    Value least;
    Value most;
    bool zero_is_auto = false;

    [[nodiscard]] std::optional<Value> parse(std::string_view text) const;
    [[nodiscard]] std::string show(Value value) const;
    [[nodiscard]] std::string accepts() const;
};

struct Time {
    using Value = std::chrono::milliseconds;
    Value least;
    Value most;

    [[nodiscard]] std::optional<Value> parse(std::string_view text) const;
    static std::string show(Value value);
    [[nodiscard]] std::string accepts() const;
};

struct LinkTime {
    using Value = std::chrono::microseconds;
    Value least;  // 0 is accepted too.

    [[nodiscard]] std::optional<Value> parse(std::string_view text) const;
    static std::string show(Value value);
    [[nodiscard]] std::string accepts() const;
};

struct BitRate {
    using Value = std::uint64_t;

    static std::optional<Value> parse(std::string_view text);
    static std::string show(Value value);
    static std::string accepts();
};

// The enumerators of an enum, by name.
class Choice {
public:
    using Value = std::uint64_t;

    struct Option {
        template <typename Enum>
        Option(const char* word, Enum enumerator) : name(word), value(static_cast<Value>(enumerator)) {}

        std::string_view name;
        Value value;
    };

    Choice(std::initializer_list<Option> options) : options_(options) {}

    [[nodiscard]] std::optional<Value> parse(std::string_view text) const;
    [[nodiscard]] std::string show(Value value) const;
    [[nodiscard]] std::string accepts() const;
    [[nodiscard]] std::vector<std::string> words() const;

private:
    std::vector<Option> options_;
};

struct Text {
    using Value = std::string;
    std::string_view description;
    bool (*is_valid)(std::string_view) = nullptr;  // It is not called for empty text, which means "not set".

    [[nodiscard]] std::optional<Value> parse(std::string_view text) const;
    static std::string show(const Value& value) { return value; }
    [[nodiscard]] std::string accepts() const { return std::string{description}; }
};

struct RtrTypes {
    using Value = RtrSet;

    static std::optional<Value> parse(std::string_view text);
    static std::string show(Value value);
    static std::string accepts();
    static std::vector<std::string> words();
};

// A mask with a bit for each size, written as sizes and ranges: "4KiB-64KiB,2MiB".
struct PageSizes {
    using Value = std::uint64_t;

    static std::optional<Value> parse(std::string_view text);
    static std::string show(Value value);
    static std::string accepts();
};

// The occasions of a fault are written as "never", "5", "5-8", "5-" or "0.1%".
struct When {
    using Value = Occasions;

    static std::optional<Value> parse(std::string_view text);
    static std::string show(Value value);
    static std::string accepts();
};

}  // namespace weft::kind
