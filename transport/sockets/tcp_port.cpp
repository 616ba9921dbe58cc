#include "transport/sockets/tcp_port.hpp"

#include <netinet/tcp.h>

#include "core/log.hpp"
#include "transport/sockets/socket_calls.hpp"
#include "transport/sockets/tcp_stream.hpp"

namespace weft::transport::sockets {
namespace {

constexpr int accepts_at_a_time = 32;
constexpr std::chrono::milliseconds pause_without_descriptors{100};

Result<sys::Descriptor> bound_socket(const Address& local, const StreamOptions& options) {
    auto socket = open_socket(local, SOCK_STREAM);
    if (!socket) return socket;
    const int fd = socket->get();
    if (options.ipv6_only && local.family == Address::Family::ipv6) {
        WEFT_TRY(set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1));
    }
    // A server must be able to restart while its old connections wait out TIME-WAIT. When the kernel picks
    // the port, the option comes afterwards, or it might pick one that is shared.
    if (local.port != 0) WEFT_TRY(set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1));
    WEFT_TRY(bind_socket(fd, local));
    if (local.port == 0) WEFT_TRY(set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1));
    return socket;
}

// Accepted sockets inherit these.
Result<> configure(int fd, const Address& local, const StreamOptions& options) {
    WEFT_TRY(set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1));
    if (options.type_of_service == 0) return {};
    if (local.family == Address::Family::ipv6) {
        WEFT_TRY(set_option(fd, IPPROTO_IPV6, IPV6_TCLASS, options.type_of_service));
    }
    return set_option(fd, IPPROTO_IP, IP_TOS, options.type_of_service);
}

class TcpPort final : public Port, public Socket {
public:
    TcpPort(Reactor& reactor, sys::Descriptor descriptor, const Address& local)
        : Socket(reactor, std::move(descriptor), true), local_(local) {}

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
        Result<sys::Descriptor> socket = fd() >= 0 ? take_descriptor() : bound_socket(local_, options);
        if (!socket) return failure(socket.error());
        WEFT_TRY(configure(socket->get(), local_, options));
        WEFT_TRY(connect_socket(socket->get(), remote));
        auto& stream =
            reactor().add<TcpStream>(std::move(*socket), TcpStream::State::connecting, remote, options);
        stream.set_events(events);
        return Handle<Stream>{&stream};
    }

    void release() override {
        events_ = nullptr;
        reactor().retire(*this);
    }

private:
    [[nodiscard]] Events interest() const override { return events_ != nullptr && !paused_ ? readable : 0; }
    void on_deadline() override { paused_ = false; }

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

    // The connection stays in the kernel's queue, so trying again at once would only spin.
    void pause(std::errc error) {
        if (!std::exchange(warned_, true)) {
            log::warn("cannot accept on {}: {}; connections wait until that passes (see ulimit -n)",
                      local_.to_string(), log::describe(error));
        }
        paused_ = true;
        reactor().set_deadline(*this, pause_without_descriptors);
    }

    Address local_;
    StreamOptions options_;
    ListenerEvents* events_ = nullptr;
    bool paused_ = false;
    bool warned_ = false;
};

}  // namespace

Result<Handle<Port>> bind_tcp(Reactor& reactor, const Address& local, const StreamOptions& options) {
    auto socket = bound_socket(local, options);
    if (!socket) return failure(socket.error());
    const auto bound = local_address(socket->get());
    if (!bound) return failure(bound.error());
    return Handle<Port>{&reactor.add<TcpPort>(std::move(*socket), *bound)};
}

}  // namespace weft::transport::sockets
