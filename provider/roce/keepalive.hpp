// Finds out that the peer of an rdma_cm connection has died. A kernel would have disconnected in its name.
//
// A process on this host is alive for as long as it holds its slot on the port, even if a debugger has
// stopped it. Any other peer is probed when it is silent, and given up after `roce.keepalive`, or sooner if
// its host says that its UDP port is closed.
#pragma once

#include "provider/roce/stack.hpp"

namespace weft::provider::rocev2 {

class Keepalive final : public PeerPorts::Watcher {
public:
    // A lost peer leads to the exchange's `on_disconnected`, which may destroy this object.
    Keepalive(Stack& stack, roce::cm::Id exchange, std::uint32_t qp_number);
    ~Keepalive() override;

private:
    void on_port_closed() override;
    void on_process_ended() override { timer_.start_soon(); }
    void check_peer();
    void schedule_check();
    void probe_port(const roce::cm::Peer& peer);
    void check_report();
    void lose_peer(bool has_ended);
    [[nodiscard]] RoceQp* qp_that_can_probe() const;
    bool has_heard(const RoceQp& qp);
    bool is_silent_for_too_long();

    Stack& stack_;
    roce::cm::Id exchange_;
    std::uint32_t qp_number_;
    Duration period_;
    std::uint64_t packets_heard_ = 0;
    std::uint32_t silent_checks_ = 0;
    Address peer_;
    PeerPorts::Port* port_ = nullptr;  // It is set by the first check of a peer on another host.
    int probes_since_report_ = 0;
    Timer timer_;
    Timer report_timer_;
};

}  // namespace weft::provider::rocev2
