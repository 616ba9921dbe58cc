// Injects faults into outgoing RoCE packets. Those of the connection manager are left alone.
#include "provider/fault/faulty_transport.hpp"
#include "roce/icrc.hpp"

namespace weft::provider::fault {
namespace {

using roce::Packet;

// Delayed packets beyond this number are lost, as in a switch.
constexpr std::size_t most_packets_held = 8192;
constexpr Duration link_retry = std::chrono::milliseconds{1};

bool is_message(const Packet& packet) {
    return packet.layout().kind != roce::Kind::acknowledge &&
           packet.layout().kind != roce::Kind::notification;
}

class FaultyRocePort final : public transport::RocePortWrapper {
public:
    FaultyRocePort(Injector& injector, RoceEvents& events)
        : RocePortWrapper(events),
          injector_(injector),
          delay_(injector.worker(), [this] { release_due(); }) {}

    Route route_to(const Path& path, std::uint32_t peer_qp) override {
        Route route = RocePortWrapper::route_to(path, peer_qp);
        if (injector_.takes_messages()) route.sink = nullptr;
        return route;
    }

    std::size_t send(const PacketBatch& batch) override {
        if (!injector_.takes_messages()) return RocePortWrapper::send(batch);
        is_urgent_ = batch.is_urgent();
        for (const PacketBatch::GsoBatch& gso_batch : batch.gso_batches()) {
            for (std::uint16_t i = 0; i < gso_batch.length; ++i) take(gso_batch.path, gso_batch.packet(i));
        }
        flush();
        return std::exchange(lost_, 0);
    }

private:
    struct Flip {
        std::size_t offset = 0;
        std::byte mask{};
    };

    struct Held {
        Path path;
        std::vector<std::byte> bytes;
        Flip flip;
    };

    // After a cut, no request arrives either. The answers to what was sent before it still do.
    void on_packet(const Arrival& arrival, ByteView bytes) override {
        if (!injector_.takes_messages()) return RocePortWrapper::on_packet(arrival, bytes);
        const auto packet = tracing::parse_datagram(bytes);
        if (packet && !packet->layout().is_response() && injector_.is_cut(packet->destination_qp)) return;
        RocePortWrapper::on_packet(arrival, bytes);
    }

    void take(const Path& path, ByteView bytes) {
        const auto packet = tracing::parse_datagram(bytes);
        const tracing::QpDirectory::Entry* qp = packet ? injector_.qps().sender_of(path, *packet) : nullptr;
        if (qp == nullptr) return forward(path, bytes, {});
        const Fate fate = is_message(*packet) ? fate_of(*qp, *packet) : Fate{};
        if (fate.drop) return;

        Flip flip;
        if (fate.corrupt) {
            const bool is_empty = packet->payload.empty();
            const auto [index, mask] = fate.bit_within(is_empty ? roce::icrc_size : packet->payload.size());
            flip = {index + (is_empty ? bytes.size() - roce::icrc_size : packet->layout().header_size()),
                    mask};
        }
        const std::uint32_t number = qp->core->number();
        if (fate.delay) held_until_[number] = Clock::now() + injector_.settings().fault.delay_time;
        const auto until = held_until_.find(number);
        if (until == held_until_.end()) return forward(path, bytes, flip);
        if (held_.size() < most_packets_held)
            held_.emplace(until->second, Held{path, {bytes.begin(), bytes.end()}, flip});
        if (!delay_.running()) delay_.start_at(until->second);
    }

    // A message's faults are chosen at its first packet, the first time that it is sent.
    Fate fate_of(const tracing::QpDirectory::Entry& qp, const Packet& packet) {
        const roce::Layout& layout = packet.layout();
        Injector::Flow& flow = injector_.flow_of(qp.core->number());
        Injector::Flow::Half& half = layout.is_response() ? flow.responses : flow.requests;
        if (half.next && is_repeated(*half.next, packet)) return {};
        if (flow.is_cut) return {.drop = true};

        half.next =
            packet.psn +
            (layout.kind == roce::Kind::read_request ? roce::packets_for(packet.length, qp.mtu()) : 1);
        const bool is_whole = layout.kind == roce::Kind::atomic_acknowledge;
        Fate fate;
        if (layout.first || is_whole) {
            fate = injector_.next_message();
            half.cut_after_message = fate.cut;
        }
        if ((layout.last || is_whole) && half.cut_after_message) flow.is_cut = true;
        return fate;
    }

    // Responses skip the PSNs of Sends and Writes, of which there may be enough to wrap.
    static bool is_repeated(roce::Psn next, const Packet& packet) {
        constexpr std::int32_t longest_way_back = 1 << 16;
        const std::int32_t ahead = distance(next, packet.psn);
        return ahead < 0 && (!packet.layout().is_response() || ahead >= -longest_way_back);
    }

    // When a packet is dropped from a GSO batch, those behind it get other IP IDs, which the ICRC covers.
    void forward(const Path& path, ByteView bytes, Flip flip) {
        if (!batch_) batch_.emplace(source_port(), udp_port());
        if (!batch_->has_room()) flush();
        batch_->allow_gso(supports_gso());
        const std::uint32_t to = load_be<std::uint32_t>(bytes, 4) & roce::mask_24;
        const PacketBatch::Room slot =
            batch_->add(path, to == roce::cm_qp_number ? std::nullopt : std::optional{to}, bytes.size());
        copy_bytes(slot.bytes, bytes);
        roce::write_icrc(*slot.path, slot.ip_id, slot.bytes);
        slot.bytes[flip.offset] ^= flip.mask;
    }

    void flush() {
        if (!batch_ || batch_->empty()) return;
        batch_->set_urgent(is_urgent_);
        lost_ += RocePortWrapper::send(*batch_);
        batch_->clear();
    }

    void release_due() {
        const Instant now = Clock::now();
        is_urgent_ = false;
        lost_ += resume();
        for (; !held_.empty() && held_.begin()->first <= now; held_.erase(held_.begin())) {
            if (room() != Room::any) break;
            const Held& packet = held_.begin()->second;
            forward(packet.path, packet.bytes, packet.flip);
        }
        flush();
        if (room() != Room::any) return delay_.start(link_retry);
        std::erase_if(held_until_, [&](const auto& entry) { return entry.second <= now; });
        if (!held_.empty()) delay_.start_at(held_.begin()->first);
    }

    Injector& injector_;
    std::optional<PacketBatch> batch_;
    bool is_urgent_ = false;
    std::size_t lost_ = 0;
    std::multimap<Instant, Held> held_;            // Packets with equal times keep their order.
    std::map<std::uint32_t, Instant> held_until_;  // The key is a QP number.
    Timer delay_;
};

}  // namespace

std::unique_ptr<transport::RocePortWrapper> make_faulty_roce_port(Injector& injector,
                                                                  transport::RoceEvents& events) {
    return std::make_unique<FaultyRocePort>(injector, events);
}

}  // namespace weft::provider::fault
