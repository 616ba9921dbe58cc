#include "transport/sockets/socket_transport.hpp"

#include "core/settings/refusal.hpp"
#include "transport/sockets/shared_port.hpp"
#include "transport/sockets/socket_calls.hpp"
#include "transport/sockets/tcp_port.hpp"
#include "transport/sockets/tcp_stream.hpp"
#include "transport/sockets/udp_port.hpp"

namespace weft::transport::sockets {
namespace {

class SocketTransport final : public Transport {
public:
    Result<> open(std::unique_ptr<BatchReader> reader) { return reactor_.open(std::move(reader)); }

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

    bool poll() override { return reactor_.poll(); }
    bool dispatch() override { return reactor_.dispatch(); }
    void wait() override { reactor_.wait(); }
    void wake_at(Instant deadline) override { reactor_.wake_at(deadline); }
    void postpone_wake(Instant deadline) override { reactor_.postpone_wake(deadline); }
    void set_owner(Owner owner) override { reactor_.set_owner(owner); }
    [[nodiscard]] int descriptor() const override { return reactor_.descriptor(); }
    void adopt(Stream& stream) override { reactor_.adopt(static_cast<TcpStream&>(stream)); }
    void absorb(Transport& other) override { reactor_.absorb(static_cast<SocketTransport&>(other).reactor_); }
    [[nodiscard]] std::uint64_t undelivered() const override { return reactor_.undelivered(); }
    void abandon() override { reactor_.abandon(); }

private:
    UsedPorts used_ports_;
    Reactor reactor_;
};

Result<std::unique_ptr<BatchReader>> open_reader(Poller poller) {
    if (poller != Poller::io_uring) return nullptr;
    auto reader = BatchReader::open();
    if (reader) return reader;
    return refuse(reader.error(), "poller is io_uring, which is not available here ({}): set it to epoll",
                  log::describe(reader.error()));
}

}  // namespace

Result<std::unique_ptr<Transport>> open(Poller poller) {
    auto reader = open_reader(poller);
    if (!reader) return failure(reader.error());
    auto transport = std::make_unique<SocketTransport>();
    if (const auto opened = transport->open(std::move(*reader)); !opened)
        return refuse(opened.error(), "cannot open an epoll set: {}", log::describe(opened.error()));
    return transport;
}

}  // namespace weft::transport::sockets
