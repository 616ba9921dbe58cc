// This process's use of the RoCE UDP port: it hands each packet to its QP or to the connection manager, and
// sends their packets in batches.
#pragma once

#include <array>
#include <unordered_map>
#include <unordered_set>

#include "provider/engine/worker.hpp"
#include "provider/roce/gids.hpp"
#include "provider/roce/groups.hpp"
#include "provider/roce/peer_ports.hpp"
#include "provider/roce/services.hpp"
#include "provider/roce/shared_window.hpp"
#include "roce/cm_manager.hpp"
#include "roce/wire.hpp"

namespace weft::provider::rocev2 {

class RoceQp;

// An open stack is never destroyed, since its slot number is in every QP number.
class Stack final : public transport::RoceEvents, public roce::cm::Owner {
public:
    Stack(const Settings& settings, Worker& worker, Adapters& adapters)
        : settings_(settings), worker_(worker), adapters_(adapters) {}

    // This must be the first call.
    Result<> open();

    [[nodiscard]] const Settings& settings() const { return settings_; }
    Worker& worker() { return worker_; }
    Adapters& adapters() { return adapters_; }
    transport::RocePort& port() { return *port_; }
    Services& services() { return services_; }
    PeerPorts& peer_ports() { return peer_ports_; }
    Groups& groups() { return groups_; }
    SharedWindows& shared_windows() { return shared_windows_; }
    roce::Counters& counters() { return counters_; }
    [[nodiscard]] const roce::cm::Manager& manager() const { return *manager_; }
    // This caches the answer of `RocePort::source_port_of` for up to `age`.
    std::optional<std::uint16_t> source_port_of(std::uint8_t slot, Duration age);

    // These two log why they fail.
    Result<Path> path_of(const Adapter& adapter, const ibv_ah_attr& vector);
    [[nodiscard]] Result<> check_reach(const Address& remote) const;

    void add(RoceQp& qp);
    void remove(RoceQp& qp);
    [[nodiscard]] RoceQp* find(std::uint32_t qp_number) const;
    // Publishes whether an RC QP takes requests.
    void set_receiving(RoceQp& qp, bool receiving);
    void probe(const RoceQp& qp);
    // Queues a QP that may have something to send, or a new deadline, for the next `flush`.
    void wake(RoceQp& qp);
    // Wakes the QP and schedules a `flush`, for callers that make none themselves.
    void wake_soon(RoceQp& qp) {
        wake(qp);
        flush_timer_.start_soon();
    }
    // The QP's ACK or congestion notification leaves at the start of the next `flush`.
    void acknowledge_first(RoceQp& qp);
    // Lets the QPs that wait for room in a peer's ring ask again at the next `flush`.
    void unpark();
    void flush();
    // The number of the batch that QPs are filling, and whether packets of one still wait for the link.
    [[nodiscard]] std::uint64_t batch_number() const { return batch_number_; }
    [[nodiscard]] bool is_queued(std::uint64_t batch) const {
        return batch + 1 == batch_number_ && !has_room();
    }

    // Calls `action(manager, now)`, and sends what comes of it.
    template <typename Action>
    auto manage(Action action) {
        const auto result = action(*manager_, Clock::now());
        settle_manager();
        return result;
    }

    // While paused, only acknowledgements and the connection manager's messages are sent.
    void set_paused(bool paused);
    // The process is leaving: sends what was completed and what is owed, as a card would.
    void drain();
    // The process is exiting: tells every peer, as a kernel would.
    void finish();
    // A forked child calls this, because its copies of the parent's connections must stay silent.
    void abandon() { abandoned_ = true; }
    [[nodiscard]] bool abandoned() const { return abandoned_; }

private:
    void on_packet(const Arrival& arrival, ByteView bytes) override;
    void on_burst_end() override;
    void on_port_closed(const Address& port) override {
        peer_ports_.on_closed(port, port.port == settings_.roce.udp_port);
    }
    void on_process_ended() override;
    void on_room() override;
    void on_management(const roce::Received& received, const Arrival& arrival, ByteView bytes);
    Admission on_request(roce::cm::Id id, const roce::cm::Message& message, const Path& path) override;
    void transmit(const Path& path, const roce::cm::Mad& mad) override;

    void on_manager_timer();
    void settle_manager();
    [[nodiscard]] bool has_room() const { return port_->room() == transport::RocePort::Room::any; }
    void fill_batch();
    void send_acknowledgements();
    void send_batch();
    void count_lost(std::size_t gso_batches);
    void schedule_flush();
    void check_congestion();

    const Settings& settings_;
    Worker& worker_;
    Adapters& adapters_;
    transport::Handle<transport::RocePort> port_;
    struct CachedPort {
        Instant at;
        std::optional<std::uint16_t> source_port;
    };
    std::array<CachedPort, 256> slots_{};
    PeerPorts peer_ports_;
    roce::IpIds ip_ids_;
    roce::Counters counters_;
    std::unique_ptr<PacketBatch> batch_;
    Services services_{port_};
    Groups groups_{port_};
    SharedWindows shared_windows_;
    std::unique_ptr<roce::cm::Manager> manager_;
    roce::Psn management_psn_{};
    Timer manager_timer_{worker_, [this] { on_manager_timer(); }};

    std::unordered_map<std::uint32_t, RoceQp*> qps_;
    Ring<RoceQp*> awake_;   // These QPs may have output, and send in turn.
    Ring<RoceQp*> parked_;  // These are awake too, but wait for room in a peer's ring.
    Ring<RoceQp*> acknowledging_;
    std::uint64_t batch_number_ = 2;  // A QP that has never sent names batch 0.
    Timer flush_timer_{worker_, [this] { flush(); }};
    Timer link_timer_{worker_, [this] { flush(); }};
    Instant blocked_since_ = never;
    Instant exit_deadline_ = never;

    // The RC QPs whose peers cannot see how this process keeps up, and have to be told.
    std::unordered_set<RoceQp*> distant_;
    std::size_t unchecked_input_ = 0;
    Instant reported_overflow_ = Instant::min();
    Instant next_congestion_check_;
    Timer congestion_timer_{worker_, [this] { check_congestion(); }};

    Instant burst_start_ = never;
    bool is_paused_ = false;
    bool abandoned_ = false;
};

}  // namespace weft::provider::rocev2
