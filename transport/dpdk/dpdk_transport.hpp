// The DPDK transport, which joins a DPDK port to weft's TCP/IP stack and gives both the time.
#pragma once

#include <functional>
#include <set>

#include "transport/dpdk/idle_backoff.hpp"
#include "transport/dpdk/nic.hpp"

namespace weft::transport::dpdk {

inline Address address_of(tcpip::Endpoint endpoint) {
    Address address{.family = Address::Family::ipv4, .port = endpoint.port};
    store_be(address.ip, 0, static_cast<std::uint32_t>(endpoint.ip));
    return address;
}

class DpdkTransport final : public Transport {
public:
    DpdkTransport(std::unique_ptr<Nic> nic, const tcpip::Config& config, Duration spin);
    ~DpdkTransport() override { finish({}); }

    Result<Address> source_for(const Address& remote) override;
    Result<Handle<Port>> bind(const Address& local, const StreamOptions& options) override;
    Result<Handle<DatagramPort>> bind_datagram(const Address& local, DatagramEvents& events) override;
    Result<std::uint8_t> reserve_roce_slot(const RoceSettings& settings) override;
    Result<Handle<RocePort>> bind_roce(const RoceSettings& settings, RoceEvents& events) override;

    bool poll() override;
    bool dispatch() override;
    void wait() override;
    void wake_at(Instant deadline) override;
    void set_owner(Owner owner) override;
    void count(NamedCounts& counts) const override;
    [[nodiscard]] std::uint64_t undelivered() const override {
        return stopped_ ? 0 : stack_.tcp().unacknowledged();
    }
    void finish(Duration timeout) override;
    void abandon() override;

    // Handles use this to call `action(stack, now)` and send what it queued, unless the port is gone.
    template <typename Action>
    void act(Action action) {
        if (stopped_) return;
        const Instant now = Clock::now();
        action(stack_, now);
        if (delivering_) return;
        flush();
        backoff_.note_traffic(now);
    }
    [[nodiscard]] bool has_stopped() const { return stopped_; }
    [[nodiscard]] Address own_address() const { return address_of({stack_.config().address, 0}); }
    // Refuses what is not IPv4, or has no route.
    Result<tcpip::Endpoint> endpoint_of(const Address& remote) const;
    void release_tcp_port(std::uint16_t port) { tcp_ports_.erase(port); }
    // The action runs after each received burst, when answers can still join the next transmission.
    void set_burst_end(std::function<void()> action) { on_burst_end_ = std::move(action); }
    // Keeps polling the port for as long as `is_pending` holds, but no longer than `limit`.
    void linger_while(Duration limit, const std::function<bool()>& is_pending);
    void let_memif_peer_read(Duration limit);
    // The NIC may be used only until the transport `has_stopped`.
    Nic& nic() { return *nic_; }
    tcpip::Stack& stack() { return stack_; }

private:
    template <typename IsTaken, typename IsInUse>
    Result<Address> choose_port(const Address& local, IsTaken is_taken, IsInUse is_in_use);
    void flush();
    void report_offloading_neighbour();
    void report_lost_bytes();

    std::unique_ptr<Nic> nic_;
    tcpip::Stack stack_;
    IdleBackoff backoff_;
    std::set<std::uint16_t> tcp_ports_;
    std::function<void()> on_burst_end_;
    std::uint32_t ports_drawn_ = 0;
    std::uint64_t lost_bytes_reported_ = 0;
    bool delivering_ = false;
    bool has_given_up_on_peer_ = false;
    bool stopped_ = false;
    bool reported_offloads_ = false;

    // `wait` reads these without the lock.
    std::atomic<Instant> deadline_{never};
    std::atomic<Instant> alarm_{never};
    std::atomic<bool> backlog_{false};
    std::atomic<bool> polled_{false};
};

}  // namespace weft::transport::dpdk
