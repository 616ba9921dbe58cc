// The transport over the kernel's sockets.
#pragma once

#include "transport/sockets/port_group.hpp"
#include "transport/sockets/tcp_port.hpp"

namespace weft::transport::sockets {

class SocketTransport : public Transport {
public:
    // This must be the first call. It logs the reason for a failure.
    Result<> open(Poller poller);

    Result<Address> source_for(const Address& remote) override;
    Result<bool> find_neighbour(const Address& source, const Address& remote) override;
    Result<Handle<Port>> bind(const Address& local, const StreamOptions& options) override;
    Result<Handle<DatagramPort>> bind_datagram(const Address& local, DatagramEvents& events) override;
    Result<Handle<RocePort>> bind_roce(const RoceSettings& settings, RoceEvents& events) override;
    Result<std::uint8_t> reserve_roce_slot(const RoceSettings& settings) override;
    void cancel_roce_reservation() override {
        if (reservation_.rendezvous) reservation_ = {};
    }

    bool poll() override { return reactor_.poll(); }
    bool dispatch() override { return reactor_.dispatch(); }
    void wait() override { reactor_.wait(); }
    void wake_at(Instant deadline) override { reactor_.wake_at(deadline); }
    void postpone_wake(Instant deadline) override { reactor_.postpone_wake(deadline); }
    void set_owner(Owner owner) override { reactor_.set_owner(owner); }
    [[nodiscard]] int descriptor() const override { return reactor_.descriptor(); }
    void adopt(Stream& stream) override { reactor_.adopt(dynamic_cast<Socket&>(stream)); }
    void absorb(Transport& other) override { reactor_.absorb(static_cast<SocketTransport&>(other).reactor_); }
    void count(NamedCounts& counts) const override { reactor_.count(counts); }
    [[nodiscard]] std::uint64_t undelivered() const override { return reactor_.undelivered(); }
    void abandon() override {
        reservation_ = {};
        reactor_.abandon();
    }

protected:
    Reactor& reactor() { return reactor_; }
    SlotReservation& reservation() { return reservation_; }

private:
    UsedPorts used_ports_;
    SlotReservation reservation_;
    Reactor reactor_;
};

}  // namespace weft::transport::sockets
