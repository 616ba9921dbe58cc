// Records RoCE packets, under the IP and UDP headers that their ICRCs were taken over.
#include <set>

#include "provider/tap/traced_transport.hpp"
#include "roce/icrc.hpp"

namespace weft::provider::tap {
namespace {

using trace::FrameNumber;
using trace::Mark;

bool has_room_for_icrc(ByteView bytes) { return bytes.size() >= roce::Packet::bth_size + roce::icrc_size; }

// A packet from this process to itself is recorded only as it leaves.
class TracedRocePort final : public transport::RocePortWrapper {
public:
    TracedRocePort(Tracing& tracing, RoceEvents& events) : RocePortWrapper(events), tracing_(tracing) {}

    std::size_t send(const PacketBatch& batch) override {
        tracing_.tracer.set_handled(0);
        if (!tracing_.on()) return RocePortWrapper::send(batch);
        for (const PacketBatch::Train& train : batch.trains()) {
            own_addresses_.insert(Endpoint{train.path.source});
            for (std::uint16_t i = 0; i < train.length; ++i) record_outbound(train.path, i, train.packet(i));
        }
        recorder().flush();
        return RocePortWrapper::send(batch);
    }

private:
    struct Sent {
        std::uint32_t icrc = 0;
        FrameNumber frame = 0;
    };

    [[nodiscard]] trace::Recorder& recorder() const { return tracing_.tracer.recorder(); }
    static std::uint32_t icrc_of(ByteView bytes) {
        return load_be<std::uint32_t>(bytes.last(roce::icrc_size), 0);
    }
    // Consecutive packets of a QP get consecutive places.
    Sent& place_of(ByteView bytes) {
        const std::uint32_t qp = load_be<std::uint32_t>(bytes, 4) & roce::mask_24;
        const std::uint32_t psn = load_be<std::uint32_t>(bytes, 8) & roce::mask_24;
        const auto opcode = roce::Opcode{load_be<std::uint8_t>(bytes, 0)};
        const bool is_response =
            opcode >= roce::Opcode::read_response_first && opcode <= roce::Opcode::atomic_acknowledge;
        return lately_sent_[(psn + (2 * qp + (is_response ? 1 : 0)) * 0x9e37'79b9U) % lately_sent_.size()];
    }

    void record_outbound(const Path& path, std::uint16_t ip_id, ByteView bytes) {
        const auto packet = roce::Packet::parse(bytes.first(bytes.size() - roce::icrc_size));
        const Mark mark{Mark::Kind::sent, packet ? tracing_.tracer.cause_of(path, *packet) : 0};
        place_of(bytes) = {icrc_of(bytes), recorder().add(trace::Packet::udp(mark, path, ip_id, bytes))};
    }

    FrameNumber record_inbound(const Arrival& arrival, ByteView bytes) {
        std::optional<std::uint16_t> ip_id;
        if (has_room_for_icrc(bytes)) {
            if (own_addresses_.contains(Endpoint{arrival.path.source})) {
                const Sent& sent = place_of(bytes);
                return sent.icrc == icrc_of(bytes) ? sent.frame : 0;
            }
            ip_id = roce::check_icrc(arrival, bytes);
        }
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
    std::set<Endpoint> own_addresses_;  // With the source port, which is this process's alone.
    std::vector<Sent> lately_sent_{std::size_t{1} << 16};
};

}  // namespace

std::unique_ptr<transport::RocePortWrapper> make_traced_roce_port(Tracing& tracing,
                                                                  transport::RoceEvents& events) {
    return std::make_unique<TracedRocePort>(tracing, events);
}

}  // namespace weft::provider::tap
