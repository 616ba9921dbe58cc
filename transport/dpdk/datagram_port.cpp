// Passes datagrams between the engine and the stack.
#include "transport/dpdk/datagram_port.hpp"

namespace weft::transport::dpdk {
namespace {

using tcpip::Stack;

class UdpPort final : public DatagramPort, public tcpip::UdpEvents {
public:
    UdpPort(DpdkTransport& transport, const Address& local, DatagramEvents& events)
        : transport_(transport), local_(local), events_(events) {
        transport_.act([&](Stack& stack, Instant) { stack.udp().bind(local_.port, *this); });
    }

    [[nodiscard]] Address local() const override { return local_; }

    Result<> send(const Address& to, ByteView bytes) override {
        const auto endpoint = transport_.endpoint_of(to);
        if (!endpoint) return failure(endpoint.error());
        Result<> result = failure(std::errc::network_down);
        transport_.act([&](Stack& stack, Instant now) {
            result = stack.udp().send({.source_port = local_.port, .to = *endpoint}, {bytes}, now);
        });
        return result;
    }

    void release() override {
        transport_.act([&](Stack& stack, Instant) { stack.udp().unbind(local_.port); });
        delete this;
    }

private:
    void on_datagram(const tcpip::Datagram& datagram) override {
        events_.on_datagram(address_of(datagram.from), datagram.data);
    }
    void on_unreachable(const tcpip::Endpoint& /*remote*/) override { events_.on_unreachable(); }

    DpdkTransport& transport_;
    Address local_;
    DatagramEvents& events_;
};

}  // namespace

Handle<DatagramPort> make_datagram_port(DpdkTransport& transport, const Address& local,
                                        DatagramEvents& events) {
    return Handle<DatagramPort>{new UdpPort{transport, local, events}};
}

}  // namespace weft::transport::dpdk
