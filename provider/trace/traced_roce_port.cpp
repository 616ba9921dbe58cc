// Records RoCE packets, under the IP and UDP headers that their ICRCs were taken over.
#include <set>
#include <tuple>

#include "provider/trace/traced_transport.hpp"
#include "roce/icrc.hpp"

namespace weft::provider::tracing {
namespace {

using trace::FrameNumber;
using trace::Mark;

// A packet and its retransmissions have the same identity.
using Identity = std::tuple<roce::Opcode, std::uint32_t, std::uint32_t, roce::Psn>;

Identity identity_of(const roce::Packet& packet) {
    return {packet.opcode, packet.source_qp, packet.destination_qp, packet.psn};
}

// A packet from this process to itself is recorded only as it leaves.
class TracedRocePort final : public transport::RocePortWrapper {
public:
    TracedRocePort(Tracing& tracing, RoceEvents& events) : RocePortWrapper(events), tracing_(tracing) {}

    std::size_t send(const PacketBatch& batch) override {
        tracing_.tracer.set_handled(0);
        if (!tracing_.on()) return RocePortWrapper::send(batch);
        for (const PacketBatch::GsoBatch& gso_batch : batch.gso_batches()) {
            own_addresses_.insert(Endpoint{gso_batch.path.source});
            for (std::uint16_t i = 0; i < gso_batch.length; ++i)
                record_outbound(gso_batch.path, i, gso_batch.packet(i));
        }
        recorder().flush();
        return RocePortWrapper::send(batch);
    }

private:
    struct Sent {
        Identity identity;
        FrameNumber frame = 0;
    };

    [[nodiscard]] trace::Recorder& recorder() const { return tracing_.tracer.recorder(); }
    // Consecutive packets of a QP get consecutive slots.
    Sent& sent_slot_of(const roce::Packet& packet) {
        const std::uint32_t flow = 2 * packet.destination_qp + (packet.layout().is_response() ? 1 : 0);
        return lately_sent_[(value_of(packet.psn) + flow * 0x9e37'79b9U) % lately_sent_.size()];
    }

    void record_outbound(const Path& path, std::uint16_t ip_id, ByteView bytes) {
        const auto packet = parse_datagram(bytes);
        const Mark mark{Mark::Kind::sent, packet ? tracing_.tracer.cause_of(path, *packet) : 0};
        const FrameNumber frame = recorder().add(trace::Packet::udp(mark, path, ip_id, bytes));
        if (packet) sent_slot_of(*packet) = {identity_of(*packet), frame};
    }

    FrameNumber record_inbound(const Arrival& arrival, ByteView bytes) {
        if (own_addresses_.contains(Endpoint{arrival.path.source})) {
            const auto packet = parse_datagram(bytes);
            return packet && sent_slot_of(*packet).identity == identity_of(*packet)
                       ? sent_slot_of(*packet).frame
                       : 0;
        }
        const bool has_icrc = bytes.size() >= roce::Packet::bth_size + roce::icrc_size;
        // A sender in shared memory that is not traced itself leaves the ICRC out.
        if (has_icrc && arrival.lacks_icrc) {
            completed_.assign(bytes.begin(), bytes.end());
            roce::write_icrc(arrival.path, arrival.ip_id, completed_);
            bytes = completed_;
        }
        const auto ip_id = has_icrc ? roce::check_icrc(arrival, bytes) : std::nullopt;
        const FrameNumber frame = recorder().add(
            trace::Packet::udp({Mark::Kind::received}, arrival.path, ip_id.value_or(arrival.ip_id), bytes));
        recorder().flush();
        return frame;
    }

    void on_packet(const Arrival& arrival, ByteView bytes) override {
        Tracer& tracer = tracing_.tracer;
        if (tracing_.on()) tracer.set_handled(record_inbound(arrival, bytes));
        RocePortWrapper::on_packet(arrival, bytes);
        tracer.set_handled(0);
    }

    Tracing& tracing_;
    std::set<Endpoint> own_addresses_;  // Each includes the source port, which is this process's alone.
    std::vector<std::byte> completed_;
    std::vector<Sent> lately_sent_{std::size_t{1} << 16};
};

}  // namespace

std::unique_ptr<transport::RocePortWrapper> make_traced_roce_port(Tracing& tracing,
                                                                  transport::RoceEvents& events) {
    return std::make_unique<TracedRocePort>(tracing, events);
}

}  // namespace weft::provider::tracing
