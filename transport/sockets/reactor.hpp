// One worker's sockets and their readiness set. Whichever thread drives the worker serves them through this.
#pragma once

#include <sys/epoll.h>
#include <sys/uio.h>

#include <array>
#include <list>
#include <map>
#include <vector>

#include "core/base/system.hpp"
#include "transport/sockets/batch_reader.hpp"
#include "transport/transport.hpp"

namespace weft::transport::sockets {

// `Events` is a set of these two.
using Events = unsigned;
inline constexpr Events readable = EPOLLIN;
inline constexpr Events writable = EPOLLOUT;

class Reactor;

class Socket : public Interface {
public:
    // A `ring` socket stands for a ring in shared memory, which is polled with no system call.
    enum class Kind : std::uint8_t { plain, ring };

    Socket(Reactor& reactor, sys::Descriptor descriptor, Kind kind = Kind::plain)
        : reactor_(&reactor), descriptor_(std::move(descriptor)), kind_(kind) {}

protected:
    [[nodiscard]] Reactor& reactor() const { return *reactor_; }
    // This is -1 once the socket is retired, or abandoned in a forked child.
    [[nodiscard]] int fd() const { return descriptor_.get(); }
    // The socket must never have been interested in anything.
    sys::Descriptor take_descriptor() { return std::move(descriptor_); }
    [[nodiscard]] virtual bool has_ring_work() { return false; }

private:
    friend class Reactor;
    using Deadlines = std::multimap<Instant, Socket*>;

    [[nodiscard]] virtual Events interest() const = 0;
    // Tries what `ready` names, which may only be a guess. Returns whether anything came of it.
    virtual bool service(Events ready) = 0;
    // A socket whose input is plain bytes lets the reactor read them, together with other sockets' input.
    [[nodiscard]] virtual bool is_byte_stream() const { return false; }
    virtual bool on_read(const Result<ByteView>& /*bytes*/) { return false; }
    // Unless the owner polls, a ring must see to it that its work makes the socket ready.
    virtual void prepare_to_wait(Owner /*owner*/) {}
    [[nodiscard]] virtual std::uint64_t undelivered() const { return 0; }
    virtual void on_deadline() {}
    // A forked child closes any further descriptors here.
    virtual void on_abandoned() {}

    Reactor* reactor_;
    sys::Descriptor descriptor_;
    Kind kind_;
    std::list<std::unique_ptr<Socket>>::iterator entry_;
    std::optional<Deadlines::iterator> deadline_;
    std::uint64_t serial_ = 0;
    Events watched_ = 0;
    bool is_paused_ = false;
};

// A backlog has room for what the kernel would not take of one batch.
using Backlog = std::array<std::byte, FrameBatch::max_size>;

class Reactor : NonMovable {
public:
    // Without a `reader`, each socket is read by a system call of its own.
    Result<> open(std::unique_ptr<BatchReader> reader);

    template <typename T, typename... Args>
    T& add(Args&&... args) {
        if (!is_serving_) retired_.clear();
        std::list<std::unique_ptr<Socket>> entry;
        Socket& socket = *entry.emplace_back(std::make_unique<T>(*this, std::forward<Args>(args)...));
        socket.entry_ = entry.begin();
        insert(socket, entry);
        return static_cast<T&>(socket);
    }
    // Takes a socket over from another reactor, or all of its sockets.
    void adopt(Socket& socket);
    void absorb(Reactor& other);
    // Both close the socket now. The second frees it too, once no call can be inside it.
    void close(Socket& socket);
    void retire(Socket& socket);
    // A socket calls this after its interest has changed outside `service`.
    void update(Socket& socket);
    // A socket reports what it has moved, which counts against the slice. Input may make it the busy one.
    void note_input(Socket& socket, std::size_t bytes);
    void note_output(std::size_t bytes) { moved_ += bytes, wire_bytes_ += bytes, quiet_polls_ = 0; }
    void note_memory_input(std::size_t bytes) { moved_ += bytes; }
    void note_memory_output(std::size_t bytes) { moved_ += bytes, memory_bytes_ += bytes; }
    void set_deadline(Socket& socket, Duration delay);
    // A listener that has no descriptor for a connection stays ready, so trying again at once would spin.
    void pause(Socket& socket);

    // All sockets read into one buffer, so that it stays in cache.
    MutableBytes receive_buffer() { return *receive_buffer_; }
    // A batch's gather list is too large for the stack of an application's thread.
    std::span<iovec> gather_list() { return gather_list_; }
    std::unique_ptr<Backlog> take_backlog();
    void give_back(std::unique_ptr<Backlog> backlog);

    // `Transport` describes these.
    bool poll();
    bool dispatch();
    void wait();
    void wake_at(Instant deadline);
    void postpone_wake(Instant deadline);
    void set_owner(Owner owner);
    [[nodiscard]] int descriptor() const { return readiness_.get(); }
    void count(NamedCounts& counts) const;
    [[nodiscard]] std::uint64_t undelivered() const;
    void abandon();
    [[nodiscard]] bool abandoned() const { return !readiness_; }

private:
    static constexpr std::size_t slice_size = std::size_t{256} * 1024;
    using ReceiveBuffer = std::array<std::byte, slice_size>;

    void insert(Socket& socket, std::list<std::unique_ptr<Socket>>& from);
    void remove(Socket& socket);
    void watch(Socket& socket, Events events);
    void set_alarm(Instant deadline);
    void set_busy(Socket* socket);
    template <typename Service>
    bool serve(Socket& socket, Service service);
    bool serve_rings();
    bool serve_sockets();
    bool serve_busy_socket();
    bool serve_ready_sockets();
    bool read_together();

    sys::Descriptor readiness_;   // An epoll set of the sockets.
    sys::Descriptor alarm_;       // A timerfd.
    sys::Descriptor background_;  // An epoll set of those two, in which the background thread sleeps.
    Instant alarm_at_ = never;
    Owner owner_ = Owner::background;
    std::unique_ptr<BatchReader> reader_;

    std::list<std::unique_ptr<Socket>> sockets_;  // The oldest comes first.
    std::list<std::unique_ptr<Socket>> retired_;
    std::uint64_t last_serial_ = 0;
    Socket::Deadlines deadlines_;
    bool is_serving_ = false;

    std::array<epoll_event, BatchReader::max_reads> events_{};
    std::span<epoll_event> ready_;  // The events that the last slice had no time for.
    std::size_t moved_ = 0;         // The bytes of this slice.

    // A socket that has had all the input of late is read without asking the set.
    Socket* busy_ = nullptr;
    const Socket* last_input_ = nullptr;
    unsigned inputs_in_a_row_ = 0;
    unsigned direct_polls_left_ = 0;

    std::vector<Socket*> rings_;
    std::size_t next_ring_ = 0;
    std::uint64_t quiet_polls_ = 0;  // The polls since a socket last had traffic.
    std::uint64_t polls_to_skip_ = 0;
    std::uint64_t wire_bytes_ = 0;
    std::uint64_t memory_bytes_ = 0;

    std::unique_ptr<ReceiveBuffer> receive_buffer_ = std::make_unique_for_overwrite<ReceiveBuffer>();
    std::array<iovec, FrameBatch::max_pieces> gather_list_;
    std::vector<std::unique_ptr<Backlog>> spare_backlogs_;
};

}  // namespace weft::transport::sockets
