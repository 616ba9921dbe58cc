#include "transport/sockets/tcp_port.hpp"

#include <netinet/tcp.h>

#include "core/base/log.hpp"
#include "transport/sockets/socket_calls.hpp"
#include "transport/sockets/tcp_stream.hpp"

namespace weft::transport::sockets {
namespace {

constexpr int accepts_at_a_time = 32;
constexpr std::chrono::seconds time_wait_length{60};

Result<sys::Descriptor> bound_socket(const Address& local, const StreamOptions& options) {
    auto socket = open_socket(local, SOCK_STREAM);
    if (!socket) return socket;
    const int fd = socket->get();
    if (local.family == Address::Family::ipv6)
        WEFT_TRY(set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, options.ipv6_only ? 1 : 0));
    // A socket without SO_REUSEADDR keeps its port to itself. It takes the option if it must, because a
    // server has to be able to restart while its old connections wait out TIME-WAIT.
    if (!options.reuse_address || local.port == 0) {
        const auto bound = bind_socket(fd, local);
        if (bound) return socket;
        if (bound.error() != std::errc::address_in_use || local.port == 0) return failure(bound.error());
    }
    WEFT_TRY(set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1));
    WEFT_TRY(bind_socket(fd, local));
    return socket;
}

// The oldest used port comes first if there are many, and last if there is no other.
Result<sys::Descriptor> socket_on_any_port(UsedPorts& used, const Address& local,
                                           const StreamOptions& options) {
    if (used.full() && Clock::now() - used.front().since < time_wait_length) {
        if (auto socket = bound_socket(local.with_port(used.pop().number), options)) return socket;
    }
    auto socket = bound_socket(local, options);
    while (!socket && socket.error() == std::errc::address_in_use && !used.empty()) {
        socket = bound_socket(local.with_port(used.pop().number), options);
    }
    return socket;
}

// RFC 9293 §3.8.4. The probes begin after a third of the time, and the peer's kernel answers them even while
// its process is stopped.
Result<> keep_alive(int fd, std::chrono::milliseconds limit) {
    constexpr int most_probes = 10;
    const int seconds = std::max(static_cast<int>(std::chrono::ceil<std::chrono::seconds>(limit).count()), 2);
    const int interval = std::max(seconds * 2 / 3 / most_probes, 1);
    const int probes = std::max(seconds * 2 / 3 / interval, 1);
    WEFT_TRY(set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, seconds - probes * interval));
    WEFT_TRY(set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, interval));
    WEFT_TRY(set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, probes));
    return set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

// Accepted sockets inherit these options.
Result<> configure(int fd, const Address& local, const StreamOptions& options) {
    WEFT_TRY(set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1));  // TIME-WAIT inherits this too.
    WEFT_TRY(set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1));
    if (options.keepalive.count() != 0 && !local.unmapped().is_loopback())
        WEFT_TRY(keep_alive(fd, options.keepalive));
    if (options.type_of_service == 0) return {};
    if (local.family == Address::Family::ipv6) {
        WEFT_TRY(set_option(fd, IPPROTO_IPV6, IPV6_TCLASS, options.type_of_service));
    }
    return set_option(fd, IPPROTO_IP, IP_TOS, options.type_of_service);
}

class TcpPort final : public Port, public Socket {
public:
    // `used` is null if the application chose the port.
    TcpPort(Reactor& reactor, sys::Descriptor descriptor, const Address& local, UsedPorts* used)
        : Socket(reactor, std::move(descriptor)), local_(local), used_(used) {}

    [[nodiscard]] Address local() const override { return local_; }

    Result<> listen(int backlog, const StreamOptions& options, ListenerEvents& events) override {
        WEFT_TRY(configure(fd(), local_, options));
        WEFT_TRY(sys::call(SYS_listen, fd(), backlog));
        options_ = options;
        events_ = &events;
        reactor().update(*this);
        return {};
    }

    Result<Handle<Stream>> connect(const Address& remote, const StreamOptions& options,
                                   StreamEvents& events) override {
        if (reactor().abandoned()) return failure(std::errc::bad_file_descriptor);
        auto socket = dial(fd() >= 0 ? take_descriptor() : bound_socket(local_, options), remote, options);
        // Another process has been given the used port since, and has the same peer.
        if (!socket && socket.error() == std::errc::address_not_available && used_ != nullptr) {
            socket = dial(bound_socket(local_.with_port(0), options), remote, options);
        }
        if (!socket) return failure(socket.error());
        auto& stream =
            reactor().add<TcpStream>(std::move(*socket), TcpStream::State::connecting, remote, options);
        stream.set_events(events);
        return Handle<Stream>{&stream};
    }

    void vacate() override {
        if (events_ != nullptr) return;
        take_descriptor().close();
        used_ = nullptr;  // No TIME-WAIT will hold the port.
    }

    void release() override {
        if (used_ != nullptr && events_ == nullptr) {
            if (used_->full()) used_->pop();
            used_->push({local_.port, Clock::now()});
        }
        events_ = nullptr;
        reactor().retire(*this);
    }

private:
    Result<sys::Descriptor> dial(Result<sys::Descriptor> socket, const Address& remote,
                                 const StreamOptions& options) const {
        if (!socket) return socket;
        WEFT_TRY(configure(socket->get(), local_, options));
        WEFT_TRY(connect_socket(socket->get(), remote));
        return socket;
    }

    [[nodiscard]] Events interest() const override { return events_ != nullptr ? readable : 0; }

    bool service(Events ready) override {
        int accepted = 0;
        while (ready != 0 && events_ != nullptr && accepted < accepts_at_a_time && accept_one()) ++accepted;
        return accepted != 0;
    }

    bool accept_one() {
        sockaddr_in6 peer{};
        socklen_t size = sizeof peer;
        auto socket = sys::open_with(SYS_accept4, fd(), &peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (!socket) {
            if (!would_block(socket.error()) && socket.error() != std::errc::connection_aborted) {
                pause(socket.error());
            }
            return false;
        }
        warned_ = false;
        auto& stream = reactor().add<TcpStream>(std::move(*socket), TcpStream::State::open,
                                                Address::from_sockaddr(peer), options_);
        if (StreamEvents* events = events_->on_accepted(Handle<Stream>{&stream})) stream.set_events(*events);
        return true;
    }

    void pause(std::errc error) {
        if (!std::exchange(warned_, true)) {
            log::warn("cannot accept on {}: {}; connections wait until that passes (see ulimit -n)",
                      local_.to_string(), log::describe(error));
        }
        reactor().pause(*this);
    }

    Address local_;
    UsedPorts* used_;
    StreamOptions options_;
    ListenerEvents* events_ = nullptr;
    bool warned_ = false;
};

}  // namespace

Result<Handle<Port>> bind_tcp(Reactor& reactor, UsedPorts& used, const Address& local,
                              const StreamOptions& options) {
    auto socket = local.port == 0 ? socket_on_any_port(used, local, options) : bound_socket(local, options);
    if (!socket) return failure(socket.error());
    const auto bound = local_address(socket->get());
    if (!bound) return failure(bound.error());
    used.erase_if([&](const UsedPort& port) { return port.number == bound->port; });
    return Handle<Port>{&reactor.add<TcpPort>(std::move(*socket), *bound, local.port == 0 ? &used : nullptr)};
}

}  // namespace weft::transport::sockets
