#include "transport/sockets/udp_port.hpp"

#include "transport/sockets/socket_calls.hpp"

namespace weft::transport::sockets {
namespace {

class UdpPort final : public DatagramPort, public Socket {
public:
    UdpPort(Reactor& reactor, sys::Descriptor descriptor, const Address& local, DatagramEvents& events)
        : Socket(reactor, std::move(descriptor)), local_(local), events_(events) {}

    [[nodiscard]] Address local() const override { return local_; }

    Result<> send(const Address& to, ByteView bytes) override {
        const sockaddr_in6 storage = to.to_sockaddr();
        WEFT_TRY(sys::call(SYS_sendto, fd(), bytes.data(), bytes.size(), 0, &storage, to.sockaddr_size()));
        return {};
    }

    void release() override { reactor().retire(*this); }

private:
    [[nodiscard]] Events interest() const override { return readable; }

    bool service(Events /*ready*/) override {
        const MutableBytes buffer = reactor().receive_buffer();
        sockaddr_in6 from{};
        socklen_t from_size = sizeof from;
        const auto size = sys::call(SYS_recvfrom, fd(), buffer.data(), buffer.size(), 0, &from, &from_size);
        if (size) {
            events_.on_datagram(Address::from_sockaddr(from), buffer.first(static_cast<std::size_t>(*size)));
            return true;
        }
        // An ICMP error stays queued, and keeps the socket ready, until it is read.
        if (!take_icmp_error(fd())) return false;
        events_.on_unreachable();
        return true;
    }

    Address local_;
    DatagramEvents& events_;
};

}  // namespace

Result<Handle<DatagramPort>> bind_udp(Reactor& reactor, const Address& local, DatagramEvents& events) {
    auto socket = open_socket(local, SOCK_DGRAM);
    if (!socket) return failure(socket.error());
    const int fd = socket->get();
    WEFT_TRY(queue_icmp_errors(fd));
    WEFT_TRY(bind_socket(fd, local));
    const auto bound = local_address(fd);
    if (!bound) return failure(bound.error());
    return Handle<DatagramPort>{&reactor.add<UdpPort>(std::move(*socket), *bound, events)};
}

}  // namespace weft::transport::sockets
