// Two iWARP endpoints with guarded memory. Between them, segments are changed, made up and framed anew, so
// that they pass the CRC and reach placement; or the stream itself is damaged.
#include <deque>

#include "ddp_rdmap/endpoint.hpp"
#include "tests/fuzz/application.hpp"

namespace weft::fuzz {
namespace {

Bytes flatten(FrameBatch& batch) {
    Bytes bytes;
    bytes.reserve(batch.size());
    for (const ByteView piece : batch.pieces()) bytes.insert(bytes.end(), piece.begin(), piece.end());
    batch.clear();
    return bytes;
}

class IwarpSide {
public:
    explicit IwarpSide(const mpa::Agreement& agreement, rdmap::Extensions extensions)
        : endpoint_(application_.qp(), agreement, extensions),
          deframer_(agreement.outbound),
          framer_(agreement.inbound),
          may_read_(agreement.depths.ord != 0) {
        application_.qp().set_state(IBV_QPS_RTS);
    }

    void step(Input& input, IwarpSide& peer) {
        switch (input.below(8)) {
            case 0: post(input); break;
            case 1: application_.act_locally(input); break;
            case 2: transmit(input.one_of<std::size_t>({1460, 136, 65'535}), peer); break;
            case 3:
                while (!inbox_.empty()) receive(take_next(), input);
                break;
            case 4: receive(take_next(), input); break;
            case 5: receive_changed(input); break;
            case 6: receive(make_up(input), input); break;
            default: endpoint_.nudge();
        }
        application_.withdraw_invalidated();
        if (!endpoint_.ending()) return;
        require(application_.qp().state() == IBV_QPS_ERR, "a stream that has ended leaves its QP in error");
        require(!rdmap::describe(*endpoint_.ending()).empty(), "an ending has a reason");
    }

    [[nodiscard]] bool is_finished() const { return endpoint_.ending() && !endpoint_.has_output(); }

private:
    void post(Input& input) {
        SendRequest request = Application::choose_request(input);
        if (request.operation == Operation::atomic_write || (request.awaits_response() && !may_read_)) return;
        if (request.operation == Operation::send) request.has_immediate = false;
        application_.post(request, input);
    }

    void transmit(std::size_t max_fpdu, IwarpSide& peer) {
        if (!endpoint_.has_output()) return;
        endpoint_.fill(batch, max_fpdu);
        const Bytes stream = flatten(batch);
        endpoint_.on_sent();
        for (ByteView rest = stream; !rest.empty();) {
            const auto ulpdu = deframer_.next(rest);
            require(ulpdu && *ulpdu && rdmap::Header::parse(**ulpdu), "all that we send is whole FPDUs");
            peer.inbox_.emplace_back((*ulpdu)->begin(), (*ulpdu)->end());
        }
    }

    std::optional<Bytes> take_next() {
        if (inbox_.empty()) return std::nullopt;
        Bytes ulpdu = std::move(inbox_.front());
        inbox_.pop_front();
        return ulpdu;
    }

    void receive_changed(Input& input) {
        if (inbox_.empty()) return;
        Bytes ulpdu = input.flag() ? inbox_.front() : take_next().value();
        input.damage(ulpdu, rdmap::Header::untagged_size + rdmap::AtomicRequest::size);
        receive(ulpdu, input);
    }

    Bytes make_up(Input& input) {
        const auto opcode = static_cast<rdmap::Opcode>(input.below(16));
        const Sge target = application_.choose_buffer(input);
        auto header = rdmap::is_tagged(opcode)
                          ? rdmap::Header::for_tagged(opcode, target.key, target.iova)
                          : rdmap::Header::for_untagged(opcode, rdmap::Msn{input.below(8)});
        header.stag = target.key;
        header.last = !input.flag();
        header.message_offset = input.around<std::uint32_t>(0);
        std::array<std::byte, rdmap::Header::untagged_size> storage{};
        const ByteView emitted = header.emit(storage);
        Bytes ulpdu{emitted.begin(), emitted.end()};
        for (const std::byte byte : input.take(input.below(64))) ulpdu.push_back(byte);
        if (input.flag()) ulpdu.resize(emitted.size() + std::min<std::size_t>(target.length, 9000));
        return ulpdu;
    }

    void receive(const std::optional<Bytes>& ulpdu, Input& input) {
        if (!ulpdu || ulpdu->size() > mpa::max_mulpdu) return;
        framer_.write(batch, *ulpdu);
        Bytes stream = flatten(batch);
        const unsigned fate = input.below(64);
        if (fate == 63) input.damage(stream, stream.size());
        Input pieces{stream};
        if (fate >= 48) endpoint_.on_bytes(pieces.bytes(input.below(stream.size() + 1)));
        endpoint_.on_bytes(pieces.bytes(SIZE_MAX));
        application_.withdraw_invalidated();
    }

    static inline FrameBatch batch;
    Application application_{1};
    rdmap::Endpoint endpoint_;
    mpa::Deframer deframer_;  // It takes apart what this side sends.
    mpa::Framer framer_;      // It frames what this side receives.
    bool may_read_;
    std::deque<Bytes> inbox_;
};

void run_fpdu_stream(Input& input) {
    const mpa::Framing framing{.crc = !input.flag(), .markers = input.flag()};
    const auto depth = [&] { return input.one_of<std::uint16_t>({4, 1, 0}); };
    mpa::Agreement agreement{
        mpa::Role::initiator, framing, framing, {depth(), depth()}, static_cast<mpa::Rtr>(input.below(4))};
    const rdmap::Extensions extensions{!input.seldom(), !input.seldom()};
    IwarpSide a{agreement, extensions};
    agreement.role = mpa::Role::responder;
    IwarpSide b{agreement, extensions};
    while (!input.empty() && !(a.is_finished() && b.is_finished())) {
        const bool is_b = input.flag();
        (is_b ? b : a).step(input, is_b ? a : b);
    }
}

const Registration fpdu_stream{"fpdu_stream", run_fpdu_stream};

}  // namespace
}  // namespace weft::fuzz
