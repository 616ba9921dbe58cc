// Finds the copies of one message in several files, and so the connections that those files share.
#pragma once

#include <deque>
#include <map>
#include <memory>

#include "tools/cli/decode/model.hpp"

namespace weft::decode {

// It is the same for all copies of a message, whatever their snap lengths.
std::uint64_t fingerprint(const Message& message);
// Whether a snap length has left enough of the message to find its copies by.
bool is_recognisable(const Message& message);

struct JoinedConnection {
    struct End {
        std::uint32_t trace = 0;            // The file of the process at this end, if there is one.
        bool is_shared = false;             // Several processes are at this end, as UD allows.
        std::uint64_t latest_received = 0;  // Crossings with lower serials have been overtaken.
        std::optional<std::uint32_t> datagram_qp;

        void note_trace(std::uint32_t file) {
            is_shared |= trace != 0 && trace != file;
            trace = file;
        }
    };

    Connection connection;  // Its number is 0 until it has been shown.
    std::array<End, 2> ends;
    std::uint32_t capture = 0;  // The one file whose TCP retransmissions count.
};

// A connection as one file has it.
struct FileConnection {
    std::shared_ptr<JoinedConnection> joined;
    bool is_flipped = false;  // Its end 0 is the joined connection's end 1.
    bool is_linked = false;
    std::array<std::uint64_t, 2> latest_crossing{};  // The serial numbers, by sender.
};

struct FileEnd {
    std::shared_ptr<FileConnection> connection;
    std::size_t end = 0;

    [[nodiscard]] JoinedConnection& joined() const { return *connection->joined; }
    [[nodiscard]] std::size_t joined_end() const { return connection->is_flipped ? 1 - end : end; }
    [[nodiscard]] JoinedConnection::End& state() const { return joined().ends.at(joined_end()); }
    [[nodiscard]] FileEnd peer() const { return {connection, 1 - end}; }
};

// The two are the same end of one connection.
void link(FileEnd one, FileEnd other);

// Renumbers the message's ends, and its findings' culprits, so that its sender is that end.
void move_to_sender(Message& message, std::size_t sender);

// A message that owns its bytes.
struct KeptMessage : Message {
    explicit KeptMessage(const Message& message)
        : Message(message), storage(message.bytes.begin(), message.bytes.end()) {
        bytes = storage;
    }
    KeptMessage(const KeptMessage&) = delete;

    std::vector<std::byte> storage;
};

// One message's way from end to end. Its stamps have the files' own times.
struct Crossing {
    std::uint64_t key = 0;
    std::uint64_t serial = 0;
    FileEnd sender;
    std::vector<Stamp> copies;  // The first is from the earliest point of the way, and stands for all.
    Viewpoint viewpoint = Viewpoint::passing;
    std::optional<std::uint32_t> datagram_qp;
    std::vector<std::string_view> rules;  // Those of its findings.

    std::unique_ptr<KeptMessage> message;  // It is here until it has been shown.
    MessageId shown;
    Duration shown_at{0};
    bool may_come_after_exit = false;  // It is an ACK, a disconnect or a repeat, which nobody need wait for.
    bool is_judged = false;            // It has been decided whether the message was lost.

    [[nodiscard]] bool is_in(std::uint32_t file) const {
        return std::ranges::any_of(copies, [&](const Stamp& copy) { return copy.frame.file == file; });
    }
};

class Crossings {
public:
    // Copies must come roughly in the order of their times. If the message has been shown already, the
    // findings that only this copy has are put into `late`.
    std::shared_ptr<Crossing> add(std::unique_ptr<KeptMessage> copy, const FileEnd& sender,
                                  std::vector<Finding>& late);
    // After this, no copy can join that crossing.
    std::shared_ptr<Crossing> take_oldest();
    [[nodiscard]] std::size_t size() const { return by_age_.size(); }

private:
    [[nodiscard]] std::shared_ptr<Crossing> find(std::uint64_t key, const Message& copy,
                                                 std::uint64_t after) const;

    std::map<std::pair<std::uint64_t, std::uint64_t>, std::shared_ptr<Crossing>> by_key_;  // And by serial.
    std::deque<std::shared_ptr<Crossing>> by_age_;
    std::uint64_t serial_ = 0;
};

}  // namespace weft::decode
