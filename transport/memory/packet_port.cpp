#include "transport/memory/packet_port.hpp"

#include <fmt/core.h>

#include "transport/memory/conditions.hpp"
#include "transport/memory/pipe.hpp"
#include "transport/wrapper.hpp"

namespace weft::transport::memory {
namespace {

constexpr std::size_t least_packet_ring_size = std::size_t{256} * 1024;
constexpr std::size_t room_for_acknowledgements = std::size_t{16} * 1024;

// A record holds one packet, or the `Path` of those that follow. A packet with an ICRC has its IPv4 ID as its
// tag.
constexpr std::uint64_t packet_without_icrc = 1 << 16;
constexpr std::uint64_t new_path = 2 << 16;

std::string packet_inbox_name(std::uint16_t source_port) {
    return fmt::format("weft-packets-{}-{}", geteuid(), source_port);
}

class PacketRecipient final : public Recipient {
public:
    PacketRecipient(RoceEvents& events, bool is_observed) : events_(events), is_observed_(is_observed) {}

    void on_record(std::uint64_t tag, ByteView bytes) override {
        if (tag == new_path) return take_path(bytes);
        if (arrival_.path.source.family == Address::Family::none || bytes.size() > copy_.size()) return;
        arrival_.lacks_icrc = tag == packet_without_icrc;
        arrival_.ip_id = static_cast<std::uint16_t>(tag);
        // An ICRC or an observer must see the very bytes that the protocol acts on.
        if (is_observed_ || !arrival_.lacks_icrc) {
            copy_bytes(copy_, bytes);
            bytes = std::span{copy_}.first(bytes.size());
        }
        events_.on_packet(arrival_, bytes);
    }

    void on_burst_end() override { events_.on_burst_end(); }
    void on_sender_gone() override { events_.on_process_ended(); }

private:
    void take_path(ByteView bytes) {
        Path path;
        if (bytes.size() == sizeof path) std::memcpy(&path, bytes.data(), sizeof path);
        forbid_rereading();
        const Address::Family family = path.source.family;
        const bool is_ip = family == Address::Family::ipv4 || family == Address::Family::ipv6;
        arrival_.path = is_ip && path.destination.family == family ? path : Path{};
    }

    RoceEvents& events_;
    bool is_observed_;
    Arrival arrival_{.ip_id_is_known = true};
    std::array<std::byte, PacketBatch::max_packet_size> copy_;
};

// What this process knows of another, or of itself.
struct Peer final : PacketSink {
    // The caller has seen that there is room.
    MutableBytes begin_packet(const Path& next, std::size_t size) override {
        announce(next);
        return outlet->reserve(packet_without_icrc, size).value();
    }
    void end_packet() override { outlet->commit(); }
    void end_burst() override { outlet->wake_reader(); }

    void announce(const Path& next) {
        if (next == path) return;
        path = next;
        clear_padding(path);
        outlet->write(new_path, std::as_bytes(std::span{&path, 1}));
    }

    bool write(const PacketBatch::GsoBatch& gso_batch) {
        constexpr std::size_t overhead_per_record = 80;
        if (!outlet->has_room(gso_batch.bytes.size() + (gso_batch.length + 2) * overhead_per_record +
                              gso_batch.packet_size))
            return false;
        announce(gso_batch.path);
        for (std::uint16_t i = 0; i < gso_batch.length; ++i) outlet->write(i, gso_batch.packet(i));
        outlet->wake_reader();
        return true;
    }

    std::uint64_t review = 0;
    bool is_in_memory = false;
    bool has_used_wire = false;
    std::shared_ptr<Outlet> outlet;
    Path path;  // The pipe's reader was last told this one.
    Outlet::Waiter turn;
    Instant read_up_to = Instant::min();
};

class PacketPort final : public RocePortWrapper {
public:
    PacketPort(Reactor& reactor, RoceEvents& events, bool is_observed)
        : RocePortWrapper(events), reactor_(reactor), events_(events), is_observed_(is_observed) {
        for (Peer& peer : peers_) peer.turn.on_room = [this] { events_.on_room(); };
    }

    ~PacketPort() override {
        for (const Peer& peer : peers_) {
            if (peer.outlet) peer.outlet->close();
        }
    }

    // Without an inbox, the peers send on the wire.
    void open_inbox() {
        auto inbox = Inbox::open(reactor_, packet_inbox_name(source_port()),
                                 [this] { return std::make_unique<PacketRecipient>(events_, is_observed_); });
        if (inbox) inbox_ = std::move(*inbox);
    }

    void review_routes() override { ++review_; }

    Route route_to(const Path& path, std::uint32_t peer_qp) override {
        Peer* peer = peer_in_memory(path, static_cast<std::uint8_t>(peer_qp >> 16));
        if (peer == nullptr) return {};
        Outlet& outlet = *peer->outlet;
        const Room room = outlet.admits(peer->turn)                    ? Room::any
                          : outlet.has_room(room_for_acknowledgements) ? Room::acknowledgements
                                                                       : Room::none;
        return {DataPath::memory, room, is_observed_ || room == Room::none ? nullptr : peer};
    }

    std::size_t send(const PacketBatch& batch) override {
        wire_batch_.clear();
        wire_batch_.set_urgent(batch.is_urgent());
        for (const PacketBatch::GsoBatch& gso_batch : batch.gso_batches()) {
            const std::uint8_t slot = sockets::slot_for(gso_batch.packet(0));
            Peer* peer = peer_in_memory(gso_batch.path, slot);
            // Only what ignores `route_to` finds a ring full, such as the connection manager.
            if (peer != nullptr && peer->write(gso_batch)) continue;
            peers_[slot].has_used_wire |= can_see_peer(gso_batch.path);
            wire_batch_.borrow(gso_batch);
        }
        return wire_batch_.empty() ? 0 : RocePortWrapper::send(wire_batch_);
    }

    Intake own_intake() override {
        const bool has_unread = inbox_ && inbox_->has_unread();
        Intake intake = RocePortWrapper::own_intake();
        if (has_unread) intake.read_up_to = Instant::min();
        return intake;
    }

    // A reader gives room back only after it has answered, or has said that it is answering.
    Intake intake_of(std::uint32_t peer_qp) override {
        Peer& peer = peers_[static_cast<std::uint8_t>(peer_qp >> 16)];
        const bool has_read_all = !peer.outlet || peer.outlet->is_empty();
        Intake intake = RocePortWrapper::intake_of(peer_qp);
        if (has_read_all) peer.read_up_to = intake.read_up_to;
        intake.read_up_to = peer.read_up_to;
        return intake;
    }

private:
    Peer* peer_in_memory(const Path& path, std::uint8_t slot) {
        if (slot == 0 || !can_see_peer(path)) return nullptr;
        Peer& peer = peers_[slot];
        if (peer.is_in_memory && !peer.outlet->is_open()) {
            // The slot may have a new process. But one that could not map a ring is not given another.
            peer.is_in_memory = false;
            if (peer.outlet->was_mapped_by_reader()) peer.review = 0;
        }
        if (peer.review != review_) choose_path(peer, slot);
        return peer.is_in_memory ? &peer : nullptr;
    }

    void choose_path(Peer& peer, std::uint8_t slot) {
        peer.review = review_;
        const bool was_in_memory = std::exchange(peer.is_in_memory, false);
        if (peer.outlet && peer.outlet->has_lost_reader()) peer.outlet.reset();
        if (reactor_.abandoned() || loopback_is_captured()) return;
        // The pipe must not overtake packets that wait in the peer's socket.
        const Instant now = Clock::now();
        const bool would_overtake = !was_in_memory && peer.has_used_wire &&
                                    RocePortWrapper::intake_of(std::uint32_t{slot} << 16).read_up_to < now;
        // A peer whose QP is still in INIT may have only reserved its slot.
        const auto port = peer.outlet ? std::nullopt : source_port_of(slot);
        if (would_overtake || port == 0) {
            peer.review = 0;
            return;
        }
        if (port) {
            peer.outlet = Outlet::open(reactor_, packet_inbox_name(*port), least_packet_ring_size);
            peer.path = {};
        }
        peer.is_in_memory = peer.outlet != nullptr;
        peer.has_used_wire &= !peer.is_in_memory;
    }

    // A packet on the wire must not overtake what its sender had put in a pipe.
    void on_packet(const Arrival& arrival, ByteView bytes) override {
        if (inbox_) inbox_->catch_up();
        events_.on_packet(arrival, bytes);
    }

    Reactor& reactor_;
    RoceEvents& events_;
    bool is_observed_;
    std::uint64_t review_ = 1;
    std::array<Peer, 256> peers_;
    PacketBatch wire_batch_{0, 0};
    Handle<Inbox> inbox_;
};

}  // namespace

Result<Handle<RocePort>> open_packet_port(Reactor& reactor, const RoceSettings& settings,
                                          sockets::SlotReservation& reservation, RoceEvents& events,
                                          bool is_observed) {
    auto port = std::make_unique<PacketPort>(reactor, events, is_observed);
    auto wire = sockets::open_shared_port(reactor, settings, reservation, *port);
    if (!wire) return wire;
    port->attach(std::move(*wire));
    port->open_inbox();
    return Handle<RocePort>{port.release()};
}

}  // namespace weft::transport::memory
