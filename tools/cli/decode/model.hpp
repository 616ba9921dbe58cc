// What the decoder finds in a capture, and the interface through which every output receives it.
#pragma once

#include <array>
#include <chrono>
#include <compare>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/interface.hpp"
#include "core/network/address.hpp"

namespace weft::decode {

using Duration = std::chrono::nanoseconds;

struct FrameId {
    std::uint32_t file = 0;    // Joined files count from 1. A file that is read alone has 0.
    std::uint64_t number = 0;  // Frames count from 1, as in Wireshark. 0 is no frame.

    explicit operator bool() const { return number != 0; }
    auto operator<=>(const FrameId&) const = default;
    // Returns "17", or "2:17" in joined files.
    [[nodiscard]] std::string to_string() const {
        return (file == 0 ? "" : std::to_string(file) + ':') + std::to_string(number);
    }
};

// A packet's place in the capture.
struct Stamp {
    FrameId frame;
    Duration time{0};   // It counts from the first record, and can run backwards.
    Duration shift{0};  // In joined files, this much of the time was added to align the file's clock.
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

// One end of a connection.
struct Party {
    Connection connection;
    std::size_t end = 0;

    [[nodiscard]] Party peer() const { return {connection, 1 - end}; }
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
    std::string_view when_clear;   // A flag has this explanation when it is 0, and the other when it is 1.
};

// Fields overlap where they share a byte, and where a marker interrupts one. Markers are listed last.
struct Field {
    const FieldKind* kind = nullptr;
    std::size_t offset = 0;  // It counts within `Message::bytes`, or beyond them if the packet was cut.
    std::size_t length = 0;
    std::string value;                    // The value for people: "0x1234", or "3 (Send)".
    std::optional<std::uint64_t> number;  // The value for programs, if it is a count or a code.
    // A field that takes only part of its bytes has `bits` of them, from `bit` below the top of the first.
    std::uint8_t bit = 0;
    std::uint8_t bits = 0;

    [[nodiscard]] bool is_clear_flag() const { return number == 0U && !kind->when_clear.empty(); }
    [[nodiscard]] std::string_view explanation() const {
        return is_clear_flag() ? kind->when_clear : kind->explanation;
    }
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

// A frame may hold several messages, so each also has a number. They count from 1, in the sink's order.
struct MessageId {
    std::uint64_t number = 0;
    FrameId frame;
};

struct Finding {
    Severity severity = Severity::error;
    std::string_view rule;  // A constant name: "bad-crc".
    std::string text;       // The text names the side at fault.
    std::string_view source;
    std::optional<std::size_t> culprit;  // An end of the message's connection.
    std::optional<MessageId> about;      // An earlier message that the finding concerns.
};

// `unchecked`: the capture lacks some of the bytes, or of the headers, that the CRC covers.
enum class Crc : std::uint8_t { off, ok, bad, unchecked };

constexpr std::string_view name_of(Crc crc) {
    constexpr std::array<std::string_view, 4> names{"off", "ok", "bad", "unchecked"};
    return names.at(static_cast<std::size_t>(crc));
}

// Where a message was seen, in the order of its way. A trace has it sent or received, and a capture passing.
enum class Viewpoint : std::uint8_t { sent, passing, received };

// A Read's bytes travel in its response, and count towards the side that asked.
enum class Operation : std::uint8_t { send, write, read, atomic, immediate };
inline constexpr std::array<std::string_view, 5> operation_names{"send", "write", "read", "atomic",
                                                                 "immediate"};

// The part that a sound message plays in an operation, in words that suit both protocols.
struct Transfer {
    // What tells a message from the others of its sender: a place in a buffer, or a PSN.
    using Name = std::array<std::uint64_t, 3>;

    std::optional<Operation> operation;
    bool is_response = false;
    bool may_continue = false;  // It may go on from the message before.
    bool is_last = false;
    std::optional<Name> name;
    std::optional<Name> awaits;   // The name that the start of its response will have.
    std::optional<Name> accuses;  // The peer's message that a Terminate or NAK refuses.

    std::optional<std::uint32_t> datagram_qp;  // The QP that a UD message goes to.
    bool went_back = false;                    // RoCE: its PSN is below an earlier one.
    bool is_duplicate = false;                 // RoCE: the same packet has been seen before.
};

// A set-up frame, an FPDU or a RoCE packet.
struct Message {
    Stamp stamp;  // The packet that completed the message.
    Connection connection;
    std::size_t sender = 0;  // An end of the connection.
    Address source;
    Address destination;

    std::string_view op;           // A constant name: "read-request".
    std::string title;             // "Read Request"
    std::string summary;           // "64 bytes from STag 0x1234 at 0x1000"
    std::optional<Crc> crc;        // A set-up frame has none.
    std::size_t payload_size = 0;  // The application's bytes.

    std::uint64_t number = 0;  // See `MessageId`.
    Transfer transfer;
    FrameId request;                   // In a trace, the work request that caused it. See `Event::request`.
    std::optional<MessageId> answers;  // For a response, the Read or atomic that asked for it.
    Viewpoint viewpoint = Viewpoint::passing;
    bool is_in_capture = false;  // If false, only traces hold it.
    std::vector<Stamp> copies;   // Where the other joined files hold it.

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
    // The frame of a send request's post: in that post, in its completion and in its messages alone.
    FrameId request;
    FrameId cause;  // The packet that led to it, if there is one.

    // Returns a detail's value, or nothing.
    [[nodiscard]] std::string_view operator[](std::string_view key) const {
        for (const Detail& detail : details) {
            if (detail.key == key) return detail.value;
        }
        return {};
    }
};

// The stretches of a send request's way. It is on the wire from its first message on.
enum class Stage : std::uint8_t { post_to_wire, wire_to_completion, post_to_completion, wire_to_peer };
inline constexpr std::array<std::string_view, 4> stage_names{"post to wire", "wire to completion",
                                                             "post to completion", "wire to peer completion"};

// What a connection carried, and how long its requests took.
struct Summary {
    struct Traffic {
        std::uint64_t operations = 0;
        std::uint64_t bytes = 0;
    };
    struct Times {
        std::uint64_t count = 0;
        Duration median{0};  // It is exact to three digits.
        Duration worst{0};
    };
    // What one end asked for.
    struct Side {
        std::array<Traffic, operation_names.size()> traffic;
        std::uint64_t retransmissions = 0;
        std::array<Times, stage_names.size()> times;
    };

    Connection connection;
    std::array<Side, 2> sides;
    bool shows_retransmissions = false;  // A trace does not show TCP's.
};

struct Totals {
    std::uint64_t frames = 0;
    std::uint64_t connections = 0;
    std::uint64_t messages = 0;
    std::uint64_t events = 0;
    std::uint64_t errors = 0;
    std::uint64_t warnings = 0;
    // If there is no message, what each file holds instead: "ARP (2 frames)". An empty file has no words.
    std::vector<std::string> contents;
};

// Calls come in the capture's order. Every string is UTF-8 with no control character, but may hold quotes
// and markup.
class Sink : public Interface {
public:
    // If this is false, `Message::fields` stays empty, and decoding is faster.
    [[nodiscard]] virtual bool wants_fields() const { return true; }
    // If this is true, `on_summary` is called.
    [[nodiscard]] virtual bool wants_summaries() const { return false; }
    // A sink that joins files gets drafts, which a later `Report` finishes.
    [[nodiscard]] virtual bool wants_drafts() const { return false; }

    // Joined files are named before any other call. The names may hold any bytes.
    virtual void on_files(std::span<const std::string> /*names*/) {}
    // This call comes before the first message or event of the connection.
    virtual void on_connection(const Connection& /*connection*/) {}
    virtual void on_message(const Message& message) = 0;
    virtual void on_event(const Event& /*event*/) {}
    // A finding that comes with no message, such as a file that is cut short. It may be about one party.
    virtual void on_finding(const Stamp& /*stamp*/, const Finding& /*finding*/,
                            const std::optional<Party>& /*party*/) {}
    // The party sent a TCP segment again.
    virtual void on_retransmission(const Stamp& /*stamp*/, const Party& /*party*/) {}
    // Summaries come at the end, or sooner for connections that there is no room to remember.
    virtual void on_summary(const Summary& /*summary*/) {}
    virtual void finish(const Totals& totals) = 0;
};

}  // namespace weft::decode
