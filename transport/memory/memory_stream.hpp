// A stream between two weft processes of one host.
//
// It begins on a Unix socket of its own, which carries the set-up and, in the end, the close. Once an end has
// settled in a worker, it names that worker's inbox and a secret key. From then on its peer sends through a
// pipe, and tags each record with the key.
#pragma once

#include <unordered_map>

#include "transport/memory/pipe.hpp"

namespace weft::transport::memory {

class MemoryStream;

// What the streams of one worker share.
struct StreamHub {
    bool is_observed;  // A trace or a fault looks at this process's bytes.
    std::uint64_t inbox_number = 0;
    Handle<Inbox> inbox;
    std::unordered_map<std::uint64_t, MemoryStream*> streams;          // These have given out their keys.
    std::unordered_map<std::uint64_t, std::weak_ptr<Outlet>> outlets;  // The key is the number of an inbox.
};

class MemoryStream final : public Stream, public sockets::Socket {
public:
    MemoryStream(Reactor& reactor, sys::Descriptor socket, StreamHub& hub, const Address& local,
                 const Address& remote, StreamEvents* connector);

    void set_events(StreamEvents& events) { events_ = &events; }
    void move_to(StreamHub& hub) { hub_ = &hub; }
    void on_record(ByteView bytes);

    void settle() override;
    void send(const FrameBatch& frames) override;
    [[nodiscard]] bool busy() const override;
    [[nodiscard]] bool holds_unsent() const override { return backlog_ || cannot_send_ || fd() < 0; }
    void shutdown() override;
    void abort() override;
    [[nodiscard]] std::size_t mss() const override;
    [[nodiscard]] Address local() const override { return local_; }
    [[nodiscard]] Address remote() const override { return remote_; }
    [[nodiscard]] std::uint64_t retransmissions() const override { return 0; }
    [[nodiscard]] DataPath path() const override { return DataPath::memory; }
    [[nodiscard]] bool needs_crc() const override { return hub_->is_observed || peer_is_observed_; }
    void release() override;

private:
    enum class Message : std::uint8_t { data, inbox, reset };
    struct Mailbox {
        std::uint64_t inbox_number;
        std::uint64_t key;
        std::uint64_t settled_streams;  // Those of the whole process.
    };

    [[nodiscard]] Events interest() const override;
    bool service(Events ready) override;
    Result<> send_message(Message kind, ByteView body) const;
    bool read_socket(bool may_end);
    void deliver(ByteView bytes);
    void try_pipe();
    std::size_t write_frames(const FrameBatch& frames);
    void flush_backlog();
    void on_room();
    void hang_up() const;
    void end();
    void close();

    StreamHub* hub_;
    StreamEvents* events_;
    Address local_;
    Address remote_;
    bool is_connecting_;
    bool is_released_ = false;
    bool cannot_send_ = false;
    bool peer_closed_ = false;
    bool reset_by_peer_ = false;
    bool peer_is_observed_ = true;

    std::uint64_t key_ = 0;  // It is 0 until this end has settled.
    bool reads_pipe_ = false;
    std::optional<Mailbox> peer_;
    std::shared_ptr<Outlet> outlet_;
    bool writes_pipe_ = false;
    mutable Outlet::Waiter turn_{[this] { on_room(); }};

    std::unique_ptr<sockets::Backlog> backlog_;
    std::size_t backlog_size_ = 0;
    std::size_t backlog_sent_ = 0;
};

}  // namespace weft::transport::memory
