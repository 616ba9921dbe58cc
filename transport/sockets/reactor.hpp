// Owns the sockets, and decides who looks after each: the background thread, or a thread that is polling.
#pragma once

#include <sys/uio.h>

#include <array>
#include <atomic>
#include <map>
#include <unordered_map>

#include "core/base/system.hpp"
#include "core/network/frame_batch.hpp"
#include "transport/sockets/watcher.hpp"

namespace weft::transport::sockets {

class Reactor;

class Socket : public Interface {
public:
    Socket(Reactor& reactor, sys::Descriptor descriptor, bool holds_port)
        : reactor_(reactor),
          descriptor_(std::move(descriptor)),
          watch_{.fd = descriptor_.get(), .holds_port = holds_port} {}

protected:
    [[nodiscard]] Reactor& reactor() const { return reactor_; }
    // -1 once retired, or abandoned in a forked child.
    [[nodiscard]] int fd() const { return descriptor_.get(); }
    [[nodiscard]] std::uint64_t token() const { return watch_.token; }
    // Only for a socket that has never been interested in anything.
    sys::Descriptor take_descriptor() { return std::move(descriptor_); }

private:
    friend class Reactor;

    // What it is waiting for now.
    [[nodiscard]] virtual Events interest() const = 0;
    // Tries what `ready` names, which may only be a guess. Returns whether anything came of it.
    virtual bool service(Events ready) = 0;
    // Another thread is using it without the lock, so `service` would have to wait.
    [[nodiscard]] virtual bool is_in_use() const { return false; }
    // As in `Transport`.
    [[nodiscard]] virtual std::uint64_t undelivered() const { return 0; }
    virtual void on_deadline() {}
    // In a forked child: closes any further descriptors.
    virtual void on_abandoned() {}

    Reactor& reactor_;
    sys::Descriptor descriptor_;
    Watch watch_;
    bool paused_ = false;
    bool hot_ = false;
    bool lent_ = false;  // A sleeping application thread watches its input.
    std::uint64_t last_active_ = 0;
};

// Room for what the kernel would not take of one batch.
using Backlog = std::array<std::byte, FrameBatch::max_size>;

class Reactor : NonMovable {
public:
    explicit Reactor(std::unique_ptr<Watcher> watcher) : watcher_(std::move(watcher)) {}

    template <typename T, typename... Args>
    T& add(Args&&... args) {
        auto socket = std::make_unique<T>(*this, std::forward<Args>(args)...);
        T& added = *socket;
        adopt(std::move(socket));
        return added;
    }
    // Closes the socket now, and frees it once no call can be inside it.
    void retire(Socket& socket);
    // After a change of interest outside `service`.
    void update(Socket& socket);
    // Lets a socket catch up with what was done without the lock, unless it has gone meanwhile.
    void revisit(std::uint64_t token);
    // The socket has carried data, so it is worth a polling thread's attention.
    void touch(Socket& socket);
    void set_deadline(Socket& socket, Duration delay);
    // For a listener that has no descriptor for a caller. It stays ready, so trying again at once would spin.
    void pause(Socket& socket);

    // One buffer for every socket, so that it stays in cache.
    MutableBytes receive_buffer() { return *receive_buffer_; }
    // Room for one batch's gather list, which is too large for the stack of an application's thread.
    std::span<iovec> gather_list() { return gather_list_; }
    std::unique_ptr<Backlog> take_backlog();
    void give_back(std::unique_ptr<Backlog> backlog);

    // As in `Transport`.
    void dispatch();
    void wait(Instant deadline);
    void wake();
    bool poll();
    void set_polled(bool polled);
    std::size_t lend(std::span<pollfd> room);
    [[nodiscard]] std::uint64_t undelivered() const;
    void abandon();
    [[nodiscard]] bool abandoned() const { return abandoned_; }

private:
    // A polling thread makes one system call for each of these at every look.
    static constexpr std::size_t max_hot = 8;
    using ReceiveBuffer = std::array<std::byte, std::size_t{256} * 1024>;

    void adopt(std::unique_ptr<Socket> socket);
    bool serve(Socket& socket, Events ready);
    void cool(Socket*& slot);
    void run_deadlines();

    std::unique_ptr<Watcher> watcher_;
    std::unordered_map<std::uint64_t, std::unique_ptr<Socket>> sockets_;
    std::vector<std::unique_ptr<Socket>> retired_;
    std::uint64_t last_token_ = 0;
    std::vector<Report> reports_;
    std::multimap<Instant, std::uint64_t> deadlines_;
    Instant first_deadline_ = never;  // Written only by the background thread, which reads it unlocked.
    std::atomic<Instant> waits_until_ = never;

    std::array<Socket*, max_hot> hot_{};
    std::uint64_t tick_ = 0;  // Counts looks and touches. Only differences matter.
    std::uint64_t last_touch_ = 0;
    bool polled_ = false;
    bool serving_ = false;
    bool abandoned_ = false;

    std::unique_ptr<ReceiveBuffer> receive_buffer_ = std::make_unique_for_overwrite<ReceiveBuffer>();
    std::array<iovec, FrameBatch::max_pieces> gather_list_;
    std::vector<std::unique_ptr<Backlog>> spare_backlogs_;
};

}  // namespace weft::transport::sockets
