// Records an MPA stream as TCP segments, one for each frame.
#include <deque>

#include "provider/trace/mpa_frames.hpp"
#include "provider/trace/traced_transport.hpp"

namespace weft::provider::tracing {

using trace::End;
using trace::FrameNumber;
using trace::Mark;
using trace::TcpConversation;

// When both ends are in this process, each records only what it sends.
class TracedStream final : public transport::StreamWrapper {
public:
    explicit TracedStream(Tracing& tracing) : tracing_(tracing) {
        inbound_.set_markers(tracing.tracer.settings().mpa.markers);
    }

    void send(const FrameBatch& frames) override {
        if (tracing_.on() && is_open()) record_outbound(frames);
        tracer().set_handled(0);
        StreamWrapper::send(frames);
    }

    void shutdown() override {
        if (is_open()) record_flags(ours_, TcpConversation::fin);
        has_sent_fin_ = true;
        StreamWrapper::shutdown();
    }

    void abort() override {
        record_close(TcpConversation::reset);
        StreamWrapper::abort();
    }

    void release() override {
        record_close(TcpConversation::fin);
        if (dropped_ != nullptr) *dropped_ = true;
        StreamWrapper::release();
    }

    void record_close(TcpConversation::Flags how) {
        if (!is_open()) return;
        record_unfinished_frame();
        if (how != TcpConversation::fin || !has_sent_fin_) record_flags(ours_, how);
        forget();
    }

private:
    [[nodiscard]] Tracer& tracer() const { return tracing_.tracer; }
    [[nodiscard]] trace::Recorder& recorder() const { return tracer().recorder(); }
    [[nodiscard]] bool is_open() const { return tcp_ != nullptr; }
    [[nodiscard]] Ends ends() const { return {Endpoint{local_}, Endpoint{remote_}}; }

    void on_accepted() override { open(End::server); }

    void on_connected() override {
        open(End::client);
        StreamWrapper::on_connected();
    }

    // Frames are delivered one at a time, so that each is followed by the events that it causes.
    void on_received(ByteView bytes) override {
        if (!tracing_.on() || !is_open()) return StreamWrapper::on_received(bytes);
        Tracer& shared = tracer();
        bool dropped = false;
        while (!bytes.empty() && !dropped && is_open()) {
            const ByteView before = bytes;
            // Bytes that arrive with the set-up frame must be delivered with it, as they would be untraced.
            const bool all_at_once = inbound_.awaits_setup();
            FrameNumber last = 0;
            do {
                if (const auto frame = inbound_.next(bytes)) last = record_inbound(*frame);
            } while (all_at_once && !bytes.empty());
            recorder().flush();

            const Delivery delivery{*this, dropped, shared, last};
            StreamWrapper::on_received(before.first(before.size() - bytes.size()));
        }
    }

    void on_closed(std::errc reason) override {
        if (is_open()) {
            record_unfinished_frame();
            const bool was_reset = reason == std::errc::connection_reset || reason == std::errc::broken_pipe;
            if (!is_looped_ && (was_reset || reason == std::errc{}))
                record_flags(other(ours_), was_reset ? TcpConversation::reset : TcpConversation::fin);
            if (reason != std::errc{}) forget();
        } else if (reason == std::errc::connection_refused && tracing_.on()) {
            tcp_ = new_conversation(local(), remote());
            record_flags(End::client, TcpConversation::syn);
            record_flags(End::server, TcpConversation::reset);
            tcp_.reset();
        }
        StreamWrapper::on_closed(reason);
    }

    // This guard lives while a handler runs, which may drop the stream or throw.
    class Delivery : weft::NonMovable {
    public:
        Delivery(TracedStream& stream, bool& dropped, Tracer& tracer, FrameNumber packet)
            : stream_(stream), dropped_(dropped), tracer_(tracer) {
            stream.dropped_ = &dropped;
            tracer.set_handled(packet);
        }
        ~Delivery() {
            if (!dropped_) stream_.dropped_ = nullptr;
            tracer_.set_handled(0);
        }

    private:
        TracedStream& stream_;
        const bool& dropped_;
        Tracer& tracer_;
    };

    std::shared_ptr<TcpConversation> new_conversation(const Address& client, const Address& server) {
        return std::make_shared<TcpConversation>(client.unmapped(), server.unmapped(),
                                                 ++tracing_.conversations << 16);
    }

    void open(End ours) {
        if (!tracing_.on()) return;
        ours_ = ours;
        local_ = local();
        remote_ = remote();
        const auto found = tracing_.streams.find({Endpoint{remote_}, Endpoint{local_}});
        if (found != tracing_.streams.end()) {
            twin_ = found->second;
            twin_->twin_ = this;
            twin_->is_looped_ = is_looped_ = true;
            tcp_ = twin_->tcp_;
        } else {
            tcp_ =
                ours == End::client ? new_conversation(local_, remote_) : new_conversation(remote_, local_);
            tcp_->handshake(ours, [&](const trace::Packet& packet) { recorder().add(packet); });
            recorder().flush();
        }
        tracing_.streams.insert_or_assign(ends(), this);
    }

    void forget() {
        const auto found = tracing_.streams.find(ends());
        if (found != tracing_.streams.end() && found->second == this) tracing_.streams.erase(found);
        if (twin_ != nullptr) std::exchange(twin_, nullptr)->twin_ = nullptr;
        tcp_.reset();
    }

    void record_outbound(const FrameBatch& frames) {
        outbound_.for_each_in(frames, [&](const MpaFrame& frame) {
            Mark mark{Mark::Kind::sent};
            if (const auto header = frame.header())
                mark.cause = tracer().cause_of(ends(), *header, frame.ulpdu_size() - header->size());
            const FrameNumber number = record(ours_, mark, frame.bytes);
            if (twin_ != nullptr && frame.kind == MpaFrame::Kind::fpdu)
                twin_->on_their_way_.push_back(number);
        });
        recorder().flush();
    }

    FrameNumber record_inbound(const MpaFrame& frame) {
        if (frame.asks_for_markers()) outbound_.set_markers(true);
        if (!is_looped_) return record(other(ours_), {Mark::Kind::received}, frame.bytes);
        if (frame.kind != MpaFrame::Kind::fpdu || on_their_way_.empty()) return 0;
        const FrameNumber number = on_their_way_.front();
        on_their_way_.pop_front();
        return number;
    }

    void record_unfinished_frame() {
        if (tracing_.on()) record_inbound({.bytes = inbound_.take_rest()});
        recorder().flush();
    }

    // Returns the frame number of the last TCP segment that it records.
    FrameNumber record(End from, Mark mark, ByteView bytes) {
        FrameNumber number = 0;
        tcp_->carry(from, mark, bytes, [&](const trace::Packet& packet) { number = recorder().add(packet); });
        return number;
    }

    void record_flags(End from, TcpConversation::Flags flags) {
        if (!tracing_.on()) return;
        recorder().add(tcp_->segment(from, TcpConversation::mark_for(from, ours_), flags));
        recorder().flush();
    }

    Tracing& tracing_;
    End ours_ = End::client;
    Address local_;
    Address remote_;
    std::shared_ptr<TcpConversation> tcp_;
    MpaFrames inbound_;
    MpaFrames outbound_;
    bool* dropped_ = nullptr;
    bool has_sent_fin_ = false;

    bool is_looped_ = false;
    TracedStream* twin_ = nullptr;
    std::deque<FrameNumber> on_their_way_;  // The FPDUs that the twin has recorded.
};

std::unique_ptr<transport::StreamWrapper> make_traced_stream(Tracing& tracing) {
    return std::make_unique<TracedStream>(tracing);
}

void record_closing_of_streams(Tracing& tracing) {
    while (!tracing.streams.empty()) tracing.streams.begin()->second->record_close(TcpConversation::fin);
}

}  // namespace weft::provider::tracing
