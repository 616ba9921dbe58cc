// A pipe carries records one way, from a worker's `Outlet` to another's `Inbox`. All connections between the
// two workers share it, so a connection adds no memory and nothing to poll.
//
// It is a ring and a Unix socket. The socket hands the ring over, wakes an end that has said that it sleeps,
// and tells each end when the other's process has gone.
#pragma once

#include <deque>
#include <functional>

#include "transport/memory/record_ring.hpp"
#include "transport/memory/ring_memory.hpp"
#include "transport/sockets/reactor.hpp"

namespace weft::transport::memory {

using sockets::Events;
using sockets::Reactor;

class PipeEnd : public sockets::Socket {
public:
    PipeEnd(Reactor& reactor, sys::Descriptor socket) : Socket(reactor, std::move(socket), Kind::ring) {}

protected:
    // Each end raises a flag before it sleeps, and then looks for work once more. Each wakes the other after
    // it has made work, if it finds the flag raised. The fences let at least one of them see the other.
    void set_sleeping(std::atomic<std::uint32_t>& own_flag, bool sleeps);
    void wake(std::atomic<std::uint32_t>& peers_flag) const;
    // Returns false if the other end has gone.
    [[nodiscard]] bool take_wakeups() const;
    // A socket is always writable, so asking for that keeps the worker awake while the ring has work.
    [[nodiscard]] Events interest() const override {
        return sockets::readable | (is_due_ ? sockets::writable : 0);
    }

    RingMemory memory_;

private:
    bool is_due_ = false;
};

class Outlet final : public PipeEnd {
public:
    struct Waiter {
        std::function<void()> on_room;  // It is also called when the pipe closes.
        bool is_waiting = false;
    };

    // Returns null if that inbox does not exist, is another user's, or cannot be given a ring.
    // The ring is smaller if this process has many, or if its reader says that it has many connections.
    static std::shared_ptr<Outlet> open(Reactor& reactor, std::string_view inbox, std::size_t least_size,
                                        std::size_t readers_load = 0);
    Outlet(Reactor& reactor, sys::Descriptor socket, RingMemory memory);

    [[nodiscard]] bool is_open() const { return ring_.has_value(); }
    [[nodiscard]] bool was_mapped_by_reader() const;
    // This asks the kernel, and so knows before `is_open` does.
    [[nodiscard]] bool has_lost_reader() const;
    bool has_room(std::size_t size) { return ring_ && ring_->has_room(size); }
    bool is_empty() { return !ring_ || ring_->is_empty(); }

    // Tells whether the waiter may send a batch now. If not, it is put in line.
    bool admits(Waiter& waiter);
    void await_room(Waiter& waiter);
    void forget(Waiter& waiter);

    // See `RingWriter`. The last of a run of records is followed by `wake_reader`.
    std::optional<MutableBytes> reserve(std::uint64_t tag, std::size_t size) {
        const auto room = ring_ ? ring_->reserve(tag, size) : std::nullopt;
        if (room) reactor().note_memory_output(size);
        return room;
    }
    void commit() {
        if (ring_) ring_->commit();
    }
    bool write(std::uint64_t tag, ByteView bytes) {
        const auto room = reserve(tag, bytes.size());
        if (room) copy_bytes(*room, bytes), commit();
        return room.has_value();
    }
    void wake_reader();
    // The waiters are not told.
    void close();

private:
    [[nodiscard]] bool has_ring_work() override { return !waiters_.empty() && has_room_for_batch(); }
    void prepare_to_wait(Owner owner) override;
    bool service(Events ready) override;
    void on_abandoned() override { unmap(); }
    bool has_room_for_batch() { return has_room(room_for_batch_); }
    bool serve_waiters();
    void unmap();

    std::optional<RingWriter> ring_;
    bool was_mapped_ = false;
    std::size_t room_for_batch_;
    std::deque<Waiter*> waiters_;
    const Waiter* served_ = nullptr;
    std::shared_ptr<Outlet> self_;  // An open pipe waits for later connections.
};

// Takes what comes through one pipe. The bytes are lent, and the sender may change them meanwhile.
class Recipient : public Interface {
public:
    virtual void on_record(std::uint64_t tag, ByteView bytes) = 0;
    virtual void on_burst_end() {}
    // All that the sender wrote has been delivered.
    virtual void on_sender_gone() {}
};

// A listening socket with an abstract name, and the pipes that have come to it.
class Inbox final : public Resource, public sockets::Socket {
public:
    using MakeRecipient = std::function<std::unique_ptr<Recipient>()>;

    static Result<Handle<Inbox>> open(Reactor& reactor, std::string_view name, MakeRecipient make_recipient);
    Inbox(Reactor& reactor, sys::Descriptor socket, MakeRecipient make_recipient)
        : Socket(reactor, std::move(socket)), make_recipient_(std::move(make_recipient)) {}

    [[nodiscard]] bool has_unread() const;
    // Delivers all that the rings hold, so that what came by another way does not overtake it.
    void catch_up();
    void release() override;

private:
    class Inlet;

    [[nodiscard]] Events interest() const override { return sockets::readable; }
    bool service(Events ready) override;

    MakeRecipient make_recipient_;
    std::vector<Inlet*> inlets_;
};

}  // namespace weft::transport::memory
