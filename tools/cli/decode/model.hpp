// What the decoder finds in a capture, and the interface through which every output receives it.
#pragma once

#include <array>
#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/interface.hpp"
#include "core/network/address.hpp"

namespace weft::decode {

// A packet's place in the capture.
struct Stamp {
    std::uint64_t frame = 0;           // Frames count from 1, as in Wireshark.
    std::chrono::nanoseconds time{0};  // It counts from the first record, and can run backwards.
};

enum class Protocol : std::uint8_t { iwarp, roce };

constexpr std::string_view name_of(Protocol protocol) {
    return protocol == Protocol::iwarp ? "iWARP" : "RoCEv2";
}

// An MPA connection, or the traffic between two RoCE QPs.
struct Connection {
    std::uint64_t number = 0;  // Connections count from 1, by their first messages.
    Protocol protocol = Protocol::iwarp;
    std::array<Address, 2> ends;  // RoCE's addresses have no port.
    bool roles_known = false;     // If so, end 0 opened the connection.

    [[nodiscard]] std::string_view name_of(std::size_t end) const {
        if (roles_known) return end == 0 ? "client" : "server";
        return end == 0 ? "A" : "B";
    }
    [[nodiscard]] std::string address_of(std::size_t end) const {
        return protocol == Protocol::iwarp ? ends.at(end).to_string() : ends.at(end).host();
    }
};

// `transport` is InfiniBand's: the BTH, its extensions, the pad and the ICRC.
enum class Layer : std::uint8_t { mpa, ddp, rdmap, transport, cm, payload };

constexpr std::string_view name_of(Layer layer) {
    constexpr std::array<std::string_view, 6> names{"MPA", "DDP", "RDMAP", "IB", "CM", "payload"};
    return names.at(static_cast<std::size_t>(layer));
}

// What all fields of one kind share. These are constants, so a pointer to one identifies it.
struct FieldKind {
    Layer layer;
    std::string_view key;          // The key in JSON: "stag".
    std::string_view name;         // "STag"
    std::string_view explanation;  // One sentence.
    std::string_view source;       // "RFC 5041 §4.2". It may be empty.
};

// Fields overlap where they share a byte, and where a marker interrupts one. Markers are listed last.
struct Field {
    const FieldKind* kind = nullptr;
    std::size_t offset = 0;  // It counts within `Message::bytes`, or beyond them if the packet was cut.
    std::size_t length = 0;
    std::string value;                    // The value for people: "0x1234", or "3 (Send)".
    std::optional<std::uint64_t> number;  // The value for programs, if it is a count or a code.
};

enum class Severity : std::uint8_t {
    note,     // About the capture, such as a gap. Nobody is at fault.
    warning,  // Allowed or tolerated, but a sign of trouble.
    error,    // A broken rule.
};

constexpr std::string_view name_of(Severity severity) {
    constexpr std::array<std::string_view, 3> names{"note", "warning", "error"};
    return names.at(static_cast<std::size_t>(severity));
}

struct Finding {
    Severity severity = Severity::error;
    std::string_view rule;  // A constant name: "bad-crc".
    std::string text;       // The text names the side at fault.
    std::string_view source;
    std::optional<std::size_t> culprit;  // An end of the message's connection.
};

// `unchecked`: the capture lacks some of the bytes, or of the headers, that the CRC covers.
enum class Crc : std::uint8_t { off, ok, bad, unchecked };

constexpr std::string_view name_of(Crc crc) {
    constexpr std::array<std::string_view, 4> names{"off", "ok", "bad", "unchecked"};
    return names.at(static_cast<std::size_t>(crc));
}

// A set-up frame, an FPDU or a RoCE packet.
struct Message {
    Stamp stamp;  // The packet that completed the message.
    Connection connection;
    std::size_t sender = 0;  // An end of the connection.
    Address source;
    Address destination;

    std::string_view op;  // A constant name: "read-request".
    std::string title;    // "Read Request"
    std::string summary;  // "64 bytes from STag 0x1234 at 0x1000"
    Crc crc = Crc::off;
    std::size_t payload_size = 0;  // The application's bytes.
    std::uint64_t request = 0;     // In a trace, the work request that caused it. See `Event::request`.

    std::size_t size = 0;  // The size on the wire, above TCP or UDP.
    ByteView bytes;        // The captured bytes. They are good only during the sink's call.
    std::vector<Field> fields;
    std::vector<Finding> findings;
};

// Something that a traced program did through verbs, or was told.
struct Event {
    struct Detail {
        std::string key;
        std::string value;
        std::optional<std::uint64_t> number;
    };

    Stamp stamp;          // It is a frame of the trace.
    std::string op;       // "post-send", "completion"
    std::string title;    // "Post Send"
    std::string summary;  // "qp=2 op=send length=16"
    std::vector<Detail> details;

    std::optional<Connection> connection;  // The connection of its QP, once there is one.
    std::size_t end = 0;                   // The traced program's end of it.
    // The frame of a send request's post: in that post, in its completion and in its messages. Others have 0.
    std::uint64_t request = 0;
    std::uint64_t cause = 0;  // The frame of the packet that led to it, or 0.
};

struct Totals {
    std::uint64_t frames = 0;
    std::uint64_t connections = 0;
    std::uint64_t messages = 0;
    std::uint64_t events = 0;
    std::uint64_t errors = 0;
    std::uint64_t warnings = 0;
};

// Calls come in the capture's order. Every string is UTF-8 with no control character, but may hold quotes
// and markup.
class Sink : public Interface {
public:
    // If this is false, `Message::fields` stays empty, and decoding is faster.
    [[nodiscard]] virtual bool wants_fields() const { return true; }

    // This call comes before the first message or event of the connection.
    virtual void on_connection(const Connection& connection) = 0;
    virtual void on_message(const Message& message) = 0;
    virtual void on_event(const Event& event) = 0;
    // A finding that belongs to no message, such as a file that is cut short.
    virtual void on_finding(const Stamp& stamp, const Finding& finding) = 0;
    virtual void finish(const Totals& totals) = 0;
};

}  // namespace weft::decode
