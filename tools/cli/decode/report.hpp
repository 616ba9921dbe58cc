// How the decoder's parts write a message down, and hand it to the sink.
#pragma once

#include <fmt/core.h>

#include "core/base/phrases.hpp"
#include "tools/cli/decode/tally.hpp"
#include "tools/cli/decode/ties.hpp"

namespace weft::decode {

struct Rule {
    Severity severity;
    std::string_view name;
    std::string_view source;

    [[nodiscard]] Finding finding(std::string text) const {
        return {severity, name, std::move(text), source};
    }
};

// What an end is called is not settled until files have been joined. So a finding's text is drafted with
// these marks, which text from a capture cannot hold.
inline constexpr std::string_view the_sender = "\1";
inline constexpr std::string_view the_receiver = "\2";

// A message that is being described.
class Draft : public Message {
public:
    explicit Draft(bool wants_fields) : wants_fields_(wants_fields) {}

    struct Place {
        std::size_t offset;
        std::size_t length;
        std::uint8_t bit = 0;  // These two are as in `Field`.
        std::uint8_t bits = 0;
    };
    // The place of `count` bits, which begin `first` bits below the top of the byte at `offset`.
    static constexpr Place bits(std::size_t offset, std::size_t first, std::size_t count) {
        const std::size_t bit = first % 8;
        const bool is_whole = bit == 0 && count % 8 == 0;
        return {offset + first / 8, (bit + count + 7) / 8, static_cast<std::uint8_t>(bit),
                static_cast<std::uint8_t>(is_whole ? 0 : count)};
    }

    [[nodiscard]] bool wants_fields() const { return wants_fields_; }
    void add_number(const FieldKind& kind, Place place, std::uint64_t value, std::string_view meaning = {});
    // Takes the number from the captured bytes, which must hold the place.
    void add_number(const FieldKind& kind, Place place);
    [[nodiscard]] std::uint64_t number_at(Place place) const;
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
        remark(rule, std::string{the_sender} + ' ' + fmt::format(format, std::forward<Args>(args)...),
               sender);
    }
    void remark(const Rule& rule, std::string text, std::optional<std::size_t> culprit = std::nullopt);

private:
    bool wants_fields_;
};

// Numbers what it is given, ties it together, and counts it.
class Report {
public:
    explicit Report(Sink& sink);

    [[nodiscard]] Draft draft() const;
    // Gives the connection its number.
    void open(Connection& connection);
    void add(Message& message);
    void add(const Event& event);
    // In the text, the party is `the_sender`.
    void add(const Stamp& stamp, Finding finding, const std::optional<Party>& party = std::nullopt);
    void add_retransmission(const Stamp& stamp, const Party& party);
    void finish();

    Totals totals;
    // These two describe the packet at hand. In a trace, `request` is the post that it carries out.
    FrameId request;
    Viewpoint viewpoint = Viewpoint::passing;

private:
    void complete(Finding& finding, const std::optional<Party>& sender);

    Sink& sink_;
    bool wants_fields_;
    bool wants_drafts_;
    Ties ties_;
    std::optional<Tally> tally_;
};

}  // namespace weft::decode
