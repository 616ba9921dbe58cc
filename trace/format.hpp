// What a trace holds beyond ordinary packets (docs/decode.md). All of it is in the frames' own bytes, so any
// reader of captures sees it.
//
// A trace is pcapng with one Ethernet interface. Ethernet addresses are made up, and carry a `Mark`.
// An event is a line of text in a syslog datagram, which Wireshark shows without a plug-in:
//
//     <135>weft: post-send qp=2 wr_id=0x1 op=send length=64 signaled=1
#pragma once

#include <algorithm>
#include <charconv>
#include <optional>
#include <string_view>

#include "core/base/bytes.hpp"

namespace weft::trace {

// The `start` event states the version. New events and fields keep the number, so readers skip what they do
// not know.
inline constexpr unsigned format_version = 1;

// A record's place in the file as it was written, from 1, as Wireshark counts. 0 is no record.
using FrameNumber = std::uint64_t;

// A frame with a mark has made-up Ethernet, IP, TCP and UDP headers: only addresses and ports are true.
//
//     destination  02 'w' 'e' 'f' 't' kind       source  02 cause (40 bits)
struct Mark {
    enum class Kind : std::uint8_t { event = 0, sent = 1, received = 2 };
    static constexpr std::size_t size = 12;

    Kind kind = Kind::event;
    // A packet's cause is the post that it carries out. An event's is the packet that was being handled.
    FrameNumber cause = 0;

    static std::optional<Mark> parse(ByteView frame) {
        if (frame.size() < size || load_be<std::uint64_t>(frame, 0) >> 24 != signature) return std::nullopt;
        return Mark{Kind{load_be<std::uint8_t>(frame, 5)}, load_be<std::uint64_t>(frame, 4) & cause_mask};
    }

    void emit(MutableBytes frame) const {
        store_be(frame, 4, locally_administered << 40 | (cause & cause_mask));
        store_be(frame, 0, static_cast<std::uint32_t>(signature >> 8));
        store_be(frame, 4, static_cast<std::uint16_t>(signature << 8 | static_cast<std::uint8_t>(kind)));
    }

private:
    static constexpr std::uint64_t locally_administered = 2;
    static constexpr std::uint64_t signature = 0x02'77'65'66'74;
    static constexpr std::uint64_t cause_mask = (std::uint64_t{1} << 40) - 1;
};

// A name, and then `key=value` fields, with one blank before each. The views point into the frame, and a
// damaged file may put any bytes in them.
struct EventText {
    static constexpr std::uint16_t udp_port = 514;
    static constexpr std::size_t offset = 14 + 20 + 8;         // Ethernet, IPv4 and UDP.
    static constexpr std::string_view prefix = "<135>weft: ";  // RFC 3164 §4.1: local0.debug, and a tag.

    std::string_view name;
    std::string_view fields;

    static std::optional<EventText> parse(ByteView frame) {
        const auto mark = Mark::parse(frame);
        if (!mark || mark->kind != Mark::Kind::event || frame.size() < offset) return std::nullopt;
        std::string_view text{reinterpret_cast<const char*>(frame.data()) + offset, frame.size() - offset};
        if (!text.starts_with(prefix)) return std::nullopt;
        text.remove_prefix(prefix.size());
        const std::string_view name = take_word(text);
        return EventText{name, text};
    }

    // Calls `visit` with each key and its value.
    template <typename Visit>
    void for_each_field(Visit visit) const {
        for (std::string_view rest = fields; !rest.empty();) {
            const std::string_view field = take_word(rest);
            const std::size_t equals = field.find('=');
            if (equals != std::string_view::npos) visit(field.substr(0, equals), field.substr(equals + 1));
        }
    }

    [[nodiscard]] std::optional<std::string_view> text(std::string_view key) const {
        std::optional<std::string_view> found;
        for_each_field([&](std::string_view each, std::string_view value) {
            if (each == key) found = value;
        });
        return found;
    }

    // A number is decimal, or hexadecimal after "0x".
    [[nodiscard]] std::optional<std::uint64_t> number(std::string_view key) const {
        std::string_view digits = text(key).value_or("");
        const bool hexadecimal = digits.starts_with("0x");
        if (hexadecimal) digits.remove_prefix(2);
        std::uint64_t value = 0;
        const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, hexadecimal ? 16 : 10);
        return error == std::errc{} && end == digits.end() ? std::optional{value} : std::nullopt;
    }

private:
    static std::string_view take_word(std::string_view& text) {
        const std::string_view word = text.substr(0, text.find(' '));
        text.remove_prefix(std::min(text.size(), word.size() + 1));
        return word;
    }
};

}  // namespace weft::trace
