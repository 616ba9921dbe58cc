// How the decoder's parts write a message down, and hand it to the sink.
#pragma once

#include <fmt/core.h>

#include "core/base/phrases.hpp"
#include "tools/cli/decode/model.hpp"

namespace weft::decode {

struct Rule {
    Severity severity;
    std::string_view name;
    std::string_view source;
};

// A message that is being described.
class Draft : public Message {
public:
    explicit Draft(bool wants_fields) : wants_fields_(wants_fields) {}

    struct Place {
        std::size_t offset;
        std::size_t length;
    };

    [[nodiscard]] bool wants_fields() const { return wants_fields_; }
    void add_number(const FieldKind& kind, Place place, std::uint64_t value, std::string_view meaning = {});
    void add_hex(const FieldKind& kind, Place place, std::uint64_t value);
    void add_text(const FieldKind& kind, Place place, std::string_view value);
    // Adds a field that shows how the data begins. `captured` may be shorter than the place.
    void add_data(const FieldKind& kind, Place place, ByteView captured);

    // Adds a clause to the summary.
    template <typename... Args>
    void say(fmt::format_string<Args...> format, Args&&... args) {
        if (!summary.empty()) summary += ", ";
        summary += fmt::format(format, std::forward<Args>(args)...);
    }

    // The text goes on from "the client".
    template <typename... Args>
    void blame(const Rule& rule, fmt::format_string<Args...> format, Args&&... args) {
        remark(rule, subject(sender) + ' ' + fmt::format(format, std::forward<Args>(args)...), sender);
    }
    void remark(const Rule& rule, std::string text, std::optional<std::size_t> culprit = std::nullopt);
    [[nodiscard]] std::string subject(std::size_t end) const { return subject(connection, end); }
    static std::string subject(const Connection& connection, std::size_t end);

private:
    bool wants_fields_;
};

class Report {
public:
    explicit Report(Sink& sink) : sink_(sink), wants_fields_(sink.wants_fields()) {}

    [[nodiscard]] Draft draft() const { return Draft{wants_fields_}; }
    // Gives the connection its number.
    void open(Connection& connection);
    void add(const Message& message);
    void add(const Event& event);
    void add(const Stamp& stamp, const Rule& rule, std::string text);
    void finish() { sink_.finish(totals_); }

    std::uint64_t count_frame() { return ++totals_.frames; }

    // In a trace, this is the post that the packet at hand carries out.
    std::uint64_t request = 0;

private:
    void count(const Finding& finding);

    Sink& sink_;
    bool wants_fields_;
    Totals totals_;
};

}  // namespace weft::decode
