// Injects faults into an MPA stream, which is given one frame at a time.
#include "ddp_rdmap/messages.hpp"
#include "mpa/fpdu.hpp"
#include "provider/fault/faulty_transport.hpp"
#include "provider/trace/mpa_frames.hpp"

namespace weft::provider::fault {
namespace {

using rdmap::Opcode;

class FaultyStream final : public transport::StreamWrapper {
public:
    FaultyStream(Injector& injector, FrameBatch& scratch)
        : injector_(injector),
          scratch_(scratch),
          delay_(injector.worker(), [this] { end_delay(); }),
          breaking_(injector.worker(), [this] { StreamWrapper::on_closed(std::errc::connection_reset); }) {}

    void send(const FrameBatch& frames) override {
        if (!injector_.takes_messages()) {
            outbound_.skip(frames);
            return StreamWrapper::send(frames);
        }
        if (cut_) {
            cut_->busy = true;
            return;
        }
        assert(frames.frame_ends().size() == 1);
        outbound_.for_each_in(frames, [&](const tracing::MpaFrame& frame) { take(frame); });
        if (!delay_.running()) pass_on();
    }

    [[nodiscard]] bool holds_unsent() const override {
        return cut_ ? cut_->busy : delay_.running() || StreamWrapper::holds_unsent();
    }
    [[nodiscard]] bool busy() const override {
        return cut_ ? cut_->busy : delay_.running() || StreamWrapper::busy();
    }

    void shutdown() override {
        if (!cut_) StreamWrapper::shutdown();
    }

    void abort() override {
        delay_.stop();
        breaking_.stop();
        if (!cut_) StreamWrapper::abort();
    }

    [[nodiscard]] std::size_t mss() const override { return cut_ ? cut_->mss : StreamWrapper::mss(); }
    [[nodiscard]] Address local() const override { return cut_ ? cut_->local : StreamWrapper::local(); }
    [[nodiscard]] Address remote() const override { return cut_ ? cut_->remote : StreamWrapper::remote(); }
    [[nodiscard]] std::uint64_t retransmissions() const override {
        return cut_ ? 0 : StreamWrapper::retransmissions();
    }

    // A stream that closes in good order delivers what it has taken.
    void release() override {
        if (delay_.running()) pass_on();
        StreamWrapper::release();
    }

private:
    // What is left once the real stream has gone.
    struct Cut {
        std::size_t mss;
        Address local;
        Address remote;
        bool busy = false;
    };

    void on_accepted() override { is_initiator_ = false; }

    void on_received(ByteView bytes) override {
        for (ByteView rest = bytes; inbound_.awaits_setup() && !rest.empty();) {
            if (const auto frame = inbound_.next(rest)) outbound_.set_markers(frame->asks_for_markers());
        }
        StreamWrapper::on_received(bytes);
    }

    void on_closed(std::errc reason) override {
        delay_.stop();
        StreamWrapper::on_closed(reason);
    }

    // Recognises the RTR messages that RFC 6581 §9.2 adds to a connection's start, and their answer.
    [[nodiscard]] bool is_ready_to_receive(const tracing::MpaFrame& frame,
                                           const rdmap::Header& header) const {
        if (header.opcode == Opcode::read_request) {
            std::array<std::byte, rdmap::Header::untagged_size + rdmap::ReadRequest::size> ulpdu{};
            const auto read = rdmap::ReadRequest::parse(frame.read_ulpdu(ulpdu).subspan(header.size()));
            return frame.position == 0 && is_initiator_ && read && read->length == 0;
        }
        if (frame.ulpdu_size() != header.size()) return false;
        if (header.opcode == Opcode::write && header.stag == rdmap::placeholder_stag) return is_initiator_;
        if (frame.position != 0) return false;
        if (header.opcode == Opcode::read_response) return !is_initiator_;
        return is_initiator_ && header.opcode == Opcode::send && injector_.settings().mpa.rtr.send;
    }

    void take(const tracing::MpaFrame& frame) {
        frame_.assign(frame.bytes.begin(), frame.bytes.end());
        const auto header = frame.header();
        if (!header || header->opcode == Opcode::terminate || is_ready_to_receive(frame, *header)) {
            fate_ = {};
            return;
        }
        const std::size_t payload_size = frame.ulpdu_size() - header->size();
        if (!std::exchange(inside_message_, !header->last)) {
            fate_ = injector_.next_message();
            // A stream in memory that was set up before the fault has no CRC. It breaks, as it would with
            // one.
            if (fate_.corrupt && !needs_crc()) fate_ = {.drop = true, .cut = true};
            if (fate_.corrupt) corrupt(frame, *header, payload_size);
            if (fate_.delay) delay_.start(injector_.settings().fault.delay_time);
        }
        // The trace will not see a dropped frame, but must know that its request has been dealt with.
        if (tracing::Tracer* tracer = injector_.tracer(); tracer != nullptr && fate_.drop)
            tracer->cause_of({tracing::Endpoint{local()}, tracing::Endpoint{remote()}}, *header,
                             payload_size);
    }

    void corrupt(const tracing::MpaFrame& frame, const rdmap::Header& header, std::size_t payload_size) {
        const auto [index, mask] = fate_.bit_within(payload_size != 0 ? payload_size : mpa::crc_size);
        const std::size_t offset = payload_size != 0
                                       ? frame.offset_of(mpa::length_size + header.size() + index)
                                       : frame_.size() - mpa::crc_size + index;
        frame_.at(offset) ^= mask;
    }

    void pass_on() {
        if (!fate_.drop) {
            scratch_.clear();
            scratch_.borrow(frame_);
            scratch_.end_frame();
            StreamWrapper::send(scratch_);
        }
        if (!fate_.cut || inside_message_) return;
        // A reset could overtake the messages that are to arrive, so the peer sees the stream end instead.
        cut_ = Cut{mss(), local(), remote()};
        take_inner().reset();
        breaking_.start_soon();
    }

    void end_delay() {
        pass_on();
        if (!busy()) StreamWrapper::on_drained();
    }

    Injector& injector_;
    FrameBatch& scratch_;
    bool is_initiator_ = true;
    tracing::MpaFrames inbound_;
    tracing::MpaFrames outbound_;
    std::vector<std::byte> frame_;
    Fate fate_;  // This applies to the message that `frame_` belongs to.
    bool inside_message_ = false;
    std::optional<Cut> cut_;
    Timer delay_;
    Timer breaking_;
};

}  // namespace

std::unique_ptr<transport::StreamWrapper> make_faulty_stream(Injector& injector, FrameBatch& scratch) {
    return std::make_unique<FaultyStream>(injector, scratch);
}

}  // namespace weft::provider::fault
