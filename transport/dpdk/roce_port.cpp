#include "transport/dpdk/roce_port.hpp"

#include "transport/packet_queue.hpp"

namespace weft::transport::dpdk {
namespace {

// The source port stays open, because peers take a closed one to mean that its process has ended.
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

constexpr Duration arp_repeat = std::chrono::seconds{1};

class SolePort final : public RocePort, public tcpip::UdpEvents {
public:
    SolePort(DpdkTransport& transport, const Address& local, std::uint16_t source_port, std::size_t mtu,
             RoceEvents& events)
        : transport_(transport), local_(local), source_port_(source_port), mtu_(mtu), events_(events) {
        transport_.act([&](tcpip::Stack& stack, Instant) {
            stack.udp().bind(source_port_, source_);
            stack.udp().bind(local_.port, *this);
        });
        transport_.set_burst_end([this] {
            if (!is_draining_) events_.on_burst_end();
        });
    }

    [[nodiscard]] std::uint8_t slot() const override { return sole_slot; }
    [[nodiscard]] std::uint16_t udp_port() const override { return local_.port; }
    [[nodiscard]] std::uint16_t source_port() const override { return source_port_; }
    [[nodiscard]] bool supports_gso() const override { return true; }
    Result<std::uint32_t> mtu_to(const Address& /*remote*/) override {
        return static_cast<std::uint32_t>(mtu_);
    }

    // The ring keeps order, so an urgent batch would gain little by passing the queue.
    std::size_t send(const PacketBatch& batch) override {
        std::size_t lost = 0;
        const GsoBatches rest = queue_.empty() ? write(batch.gso_batches(), lost) : batch.gso_batches();
        return lost + queue_.add(rest);
    }

    std::size_t resume() override {
        std::size_t lost = 0;
        queue_.keep(write(queue_.gso_batches(), lost));
        if (queue_.empty()) emptied_at_ = Clock::now();
        return lost;
    }

    void probe(const Path& path) override {
        const tcpip::UdpRoute route{.source_port = source_port_,
                                    .to = {ip_of(path.destination), path.destination.port}};
        transport_.act([&](tcpip::Stack& stack, Instant now) { (void)stack.udp().send(route, {}, now); });
    }

    [[nodiscard]] Room room() const override { return queue_.room(); }

    std::size_t drain(Instant deadline) override {
        is_draining_ = true;
        transport_.linger_while(deadline - Clock::now(), [this] {
            resume();
            if (transport_.has_stopped()) return false;
            return !queue_.empty() || (transport_.nic().has_backlog() && transport_.nic().link_is_up());
        });
        if (queue_.empty() && !transport_.has_stopped())
            transport_.let_memif_peer_read(deadline - Clock::now());
        is_draining_ = false;
        return queue_.bytes();
    }

    Intake own_intake() override {
        if (transport_.has_stopped()) return {.is_open = false};
        const Instant now = Clock::now();
        if (transport_.nic().has_overflowed()) own_.overflowed_at = now;
        if (!transport_.nic().has_input() && !transport_.stack().has_looped_frames()) own_.read_up_to = now;
        return own_;
    }

    // memif loses nothing and keeps order, so an ARP reply shows how far the peer has read. The ACKs for
    // the same burst follow that reply, and have come only by the time of the next.
    Intake intake_of(std::uint32_t /*peer_qp*/) override {
        if (transport_.has_stopped() || !transport_.nic().link_is_up()) return {.is_open = false};
        transport_.act([&](tcpip::Stack& stack, Instant now) {
            if (!stack.arp().awaits_reply()) {
                peer_.read_up_to = std::exchange(answered_question_, open_question_);
            } else if (now < asked_at_ + arp_repeat) {
                return;
            }
            asked_at_ = now;
            // The request passes what waits in the queue, and so says nothing of that.
            open_question_ = queue_.empty() ? now : emptied_at_;
            stack.arp().ask_all();
        });
        return peer_;
    }

    // The peer takes an ARP reply to mean that it has had all of its answers.
    void set_answering(bool answering) override {
        if (std::exchange(is_answering_, answering) == answering) return;
        if (transport_.has_stopped() || transport_.nic().device().kind != Device::Kind::memif) return;
        transport_.act([&](tcpip::Stack& stack, Instant) { stack.arp().hold_replies(answering); });
    }

    [[nodiscard]] bool can_see_peer(const Path& path) const override {
        return transport_.nic().device().kind == Device::Kind::memif && !path.destination.same_host(local_);
    }

    Result<Handle<Resource>> join(const Address& group,
                                  std::span<const std::uint32_t> /*interfaces*/) override {
        log::warn("the DPDK transport has no multicast, so it cannot join {}: use sockets",
                  group.to_string());
        return failure(std::errc::not_supported);
    }

    bool claim(const Names& /*names*/) override { return true; }
    void unclaim(const Names& /*names*/) override {}
    bool pass_on(std::uint64_t /*name*/, const Arrival& /*arrival*/, ByteView /*bytes*/) override {
        return false;
    }

    void release() override {
        set_answering(false);
        transport_.set_burst_end({});
        transport_.act([&](tcpip::Stack& stack, Instant) {
            stack.udp().unbind(source_port_);
            stack.udp().unbind(local_.port);
        });
        delete this;
    }

private:
    using GsoBatches = PacketQueue::GsoBatches;

    // Returns the GSO batches that the link has no room for. Some packets of the first may have left.
    GsoBatches write(GsoBatches gso_batches, std::size_t& lost) {
        transport_.act([&](tcpip::Stack& stack, Instant now) {
            for (; !gso_batches.empty(); gso_batches = gso_batches.subspan(1)) {
                const Result<> sent = send_gso_batch(stack, gso_batches.front(), now);
                if (!sent && will_have_room(sent.error(), gso_batches.front())) return;
                next_packet_ = 0;
                if (sent) continue;
                ++lost;
                on_send_error(sent.error(), gso_batches.front());
            }
        });
        return transport_.has_stopped() ? GsoBatches{} : gso_batches;
    }

    Result<> send_gso_batch(tcpip::Stack& stack, const PacketBatch::GsoBatch& gso_batch, Instant now) {
        const Path& path = gso_batch.path;
        tcpip::UdpRoute route{.source_port = path.source.port,
                              .to = {ip_of(path.destination), path.destination.port},
                              .type_of_service = path.traffic_class,
                              .time_to_live = path.hop_limit};
        for (; next_packet_ < gso_batch.length; ++next_packet_) {
            if (stack.awaits_neighbour(route.to.ip, now))
                return failure(std::errc::resource_unavailable_try_again);
            route.ip_id = next_packet_;
            WEFT_TRY(stack.udp().send(route, {gso_batch.packet(next_packet_)}, now));
        }
        return {};
    }

    [[nodiscard]] bool will_have_room(std::errc error, const PacketBatch::GsoBatch& gso_batch) const {
        return error == std::errc::resource_unavailable_try_again &&
               (gso_batch.path.destination.same_host(local_) || transport_.nic().link_is_up());
    }

    void on_send_error(std::errc error, const PacketBatch::GsoBatch& gso_batch) {
        if (error == std::errc::resource_unavailable_try_again || std::exchange(has_warned_, true)) return;
        log::warn("cannot send a RoCE packet of {} bytes to {}: {}; check dpdk.mtu and dpdk.gateway",
                  gso_batch.packet_size, gso_batch.path.destination.to_string(), log::describe(error));
    }

    void on_datagram(const tcpip::Datagram& datagram) override {
        if (is_draining_) return;
        const Ipv4Header& header = datagram.packet.header;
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
    PacketQueue queue_;
    std::uint16_t next_packet_ = 0;  // It indexes the first GSO batch that has not left whole.
    Intake own_;
    Intake peer_;
    Instant asked_at_ = Instant::min();
    Instant emptied_at_ = Instant::min();
    Instant open_question_ = Instant::min();  // The last ARP request followed all that is older than this.
    Instant answered_question_ = Instant::min();  // The same for the last one that has a reply.
    bool is_answering_ = false;
    bool is_draining_ = false;
    bool has_warned_ = false;
};

}  // namespace

Handle<RocePort> make_roce_port(DpdkTransport& transport, const Address& local, std::uint16_t source_port,
                                std::size_t mtu, RoceEvents& events) {
    return Handle<RocePort>{new SolePort{transport, local, source_port, mtu, events}};
}

}  // namespace weft::transport::dpdk
