#include "transport/dpdk/roce_port.hpp"

namespace weft::transport::dpdk {
namespace {

// It stays open, as a socket's does, because peers take a closed one for the end of its process.
class SourcePort final : public tcpip::UdpEvents {
public:
    explicit SourcePort(RoceEvents& events) : events_(events) {}

private:
    void on_datagram(const tcpip::Datagram& /*datagram*/) override {}
    void on_unreachable(const tcpip::Endpoint& remote) override {
        events_.on_port_closed(address_of(remote));
    }

    RoceEvents& events_;
};

class SolePort final : public RocePort, public tcpip::UdpEvents {
public:
    SolePort(DpdkTransport& transport, const Address& local, std::uint16_t source_port, std::size_t mtu,
             RoceEvents& events)
        : transport_(transport), local_(local), source_port_(source_port), mtu_(mtu), events_(events) {
        transport_.act([&](tcpip::Stack& stack, Instant) {
            stack.udp().bind(source_port_, source_);
            stack.udp().bind(local_.port, *this);
        });
        transport_.set_burst_end([this] { events_.on_burst_end(); });
    }

    [[nodiscard]] std::uint8_t member() const override { return 1; }
    [[nodiscard]] std::uint16_t source_port() const override { return source_port_; }
    [[nodiscard]] bool takes_trains() const override { return true; }
    Result<std::uint32_t> mtu_to(const Address& /*remote*/) override {
        return static_cast<std::uint32_t>(mtu_);
    }

    std::size_t send(const PacketBatch& batch) override {
        std::size_t lost = 0;
        transport_.act([&](tcpip::Stack& stack, Instant now) {
            for (const PacketBatch::Train& train : batch.trains())
                lost += send_train(stack, train, now) ? 0 : 1;
        });
        return lost;
    }

    void probe(const Path& path) override {
        const tcpip::UdpRoute route{.source_port = source_port_,
                                    .to = {ip_of(path.destination), path.destination.port}};
        transport_.act([&](tcpip::Stack& stack, Instant now) { (void)stack.udp().send(route, {}, now); });
    }

    Result<Handle<Resource>> join(const Address& group,
                                  std::span<const std::uint32_t> /*interfaces*/) override {
        log::warn("the DPDK transport has no multicast, so it cannot join {}: use sockets",
                  group.to_string());
        return failure(std::errc::not_supported);
    }

    bool claim(Name /*name*/) override { return true; }
    void unclaim(Name /*name*/) override {}
    bool pass_on(Name /*name*/, const Arrival& /*arrival*/, ByteView /*bytes*/) override { return false; }

    void release() override {
        transport_.set_burst_end({});
        transport_.act([&](tcpip::Stack& stack, Instant) {
            stack.udp().unbind(source_port_);
            stack.udp().unbind(local_.port);
        });
        delete this;
    }

private:
    bool send_train(tcpip::Stack& stack, const PacketBatch::Train& train, Instant now) {
        const Path& path = train.path;
        tcpip::UdpRoute route{.source_port = source_port_,
                              .to = {ip_of(path.destination), path.destination.port},
                              .type_of_service = path.traffic_class,
                              .time_to_live = path.hop_limit};
        for (; route.ip_id < train.length; ++route.ip_id) {
            const auto sent = stack.udp().send(route, {train.packet(route.ip_id)}, now);
            if (sent) continue;
            if (sent.error() != std::errc::resource_unavailable_try_again &&
                !std::exchange(has_warned_, true)) {
                log::warn("cannot send a RoCE packet of {} bytes to {}: {}; check dpdk.mtu and dpdk.gateway",
                          train.packet_size, path.destination.to_string(), log::describe(sent.error()));
            }
            return false;
        }
        return true;
    }

    void on_datagram(const tcpip::Datagram& datagram) override {
        const tcpip::Ipv4Header& header = datagram.packet.header;
        const Path path{address_of(datagram.from), local_, header.type_of_service, header.time_to_live};
        events_.on_packet({path, header.id, true}, datagram.data);
    }
    void on_unreachable(const tcpip::Endpoint& /*remote*/) override {}

    DpdkTransport& transport_;
    Address local_;
    std::uint16_t source_port_;
    std::size_t mtu_;
    RoceEvents& events_;
    SourcePort source_{events_};
    bool has_warned_ = false;
};

}  // namespace

Handle<RocePort> make_roce_port(DpdkTransport& transport, const Address& local, std::uint16_t source_port,
                                std::size_t mtu, RoceEvents& events) {
    return Handle<RocePort>{new SolePort{transport, local, source_port, mtu, events}};
}

}  // namespace weft::transport::dpdk
