#include "transport/sockets/socket_transport.hpp"

#include "core/settings/refusal.hpp"
#include "transport/sockets/epoll_watcher.hpp"
#include "transport/sockets/shared_port.hpp"
#include "transport/sockets/socket_calls.hpp"
#include "transport/sockets/tcp_port.hpp"
#include "transport/sockets/udp_port.hpp"
#include "transport/sockets/uring_watcher.hpp"

namespace weft::transport::sockets {
namespace {

class SocketTransport final : public Transport {
public:
    explicit SocketTransport(std::unique_ptr<Watcher> watcher) : reactor_(std::move(watcher)) {}

    // Connecting a UDP socket looks up the route, and sends nothing.
    Result<Address> source_for(const Address& remote) override {
        const auto socket = open_socket(remote, SOCK_DGRAM);
        if (!socket) return failure(socket.error());
        WEFT_TRY(connect_socket(socket->get(), remote));
        return local_address(socket->get()).map([](const Address& local) { return local.with_port(0); });
    }

    Result<Handle<Port>> bind(const Address& local, const StreamOptions& options) override {
        return bind_tcp(reactor_, used_ports_, local, options);
    }

    Result<Handle<DatagramPort>> bind_datagram(const Address& local, DatagramEvents& events) override {
        return bind_udp(reactor_, local, events);
    }

    Result<Handle<RocePort>> bind_roce(const RoceSettings& settings, RoceEvents& events) override {
        return open_shared_port(reactor_, settings, events);
    }

    void dispatch() override { reactor_.dispatch(); }
    void wait(Instant deadline) override { reactor_.wait(deadline); }
    void wake() override { reactor_.wake(); }
    bool poll() override { return reactor_.poll(); }
    void set_polled(bool polled) override { reactor_.set_polled(polled); }
    std::size_t lend(std::span<pollfd> room) override { return reactor_.lend(room); }
    [[nodiscard]] std::uint64_t undelivered() const override { return reactor_.undelivered(); }
    void abandon() override { reactor_.abandon(); }

private:
    UsedPorts used_ports_;
    Reactor reactor_;
};

// valgrind 3.19 lets no other thread run while one sleeps in io_uring_enter.
bool is_under_valgrind() {
    const char* preloaded = std::getenv("LD_PRELOAD");
    return preloaded != nullptr &&
           std::string_view{preloaded}.find("/vgpreload_core-") != std::string_view::npos;
}

Result<std::unique_ptr<Watcher>> open_watcher(Poller poller) {
    if (poller == Poller::automatic && is_under_valgrind()) poller = Poller::epoll;
    if (poller != Poller::epoll) {
        auto watcher = open_uring_watcher();
        if (watcher) return watcher;
        if (poller == Poller::io_uring) {
            return refuse(watcher.error(),
                          "poller is io_uring, which is not available here ({}): set it to epoll",
                          log::describe(watcher.error()));
        }
        log::info("io_uring is not available ({}), so epoll is used", log::describe(watcher.error()));
    }
    auto watcher = EpollWatcher::open();
    if (!watcher)
        return refuse(watcher.error(), "cannot open an epoll set: {}", log::describe(watcher.error()));
    return std::move(*watcher);
}

}  // namespace

Result<std::unique_ptr<Transport>> open(Poller poller) {
    auto watcher = open_watcher(poller);
    if (!watcher) return failure(watcher.error());
    return std::make_unique<SocketTransport>(std::move(*watcher));
}

}  // namespace weft::transport::sockets
