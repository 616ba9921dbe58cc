#include "provider/trace/traced_transport.hpp"

namespace weft::provider::tracing {
namespace {

using trace::Mark;
using transport::DatagramEvents;
using transport::DatagramPort;
using transport::Handle;

// Records UDP datagrams, which only the iWARP port mapper uses.
class TracedDatagramPort final : public DatagramPort, public DatagramEvents {
public:
    TracedDatagramPort(Tracing& tracing, DatagramEvents& events) : tracing_(tracing), events_(events) {}
    void attach(Handle<DatagramPort> inner) { inner_ = std::move(inner); }

    [[nodiscard]] Address local() const override { return inner_->local(); }
    Result<> send(const Address& to, ByteView bytes) override {
        record(Mark::Kind::sent, to, bytes);
        return inner_->send(to, bytes);
    }
    void release() override { delete this; }

private:
    void on_datagram(const Address& from, ByteView bytes) override {
        record(Mark::Kind::received, from, bytes);
        events_.on_datagram(from, bytes);
    }
    void on_unreachable() override { events_.on_unreachable(); }

    void record(Mark::Kind kind, const Address& peer, ByteView bytes) {
        if (!tracing_.on()) return;
        Path path{local().unmapped(), peer.unmapped()};
        path.source.family = path.destination.family;  // A wildcard may stand for both IP versions.
        trace::Recorder& recorder = tracing_.tracer.recorder();
        recorder.add(trace::Packet::udp({kind}, kind == Mark::Kind::sent ? path : path.reversed(), 0, bytes));
        recorder.flush();
    }

    Tracing& tracing_;
    DatagramEvents& events_;
    Handle<DatagramPort> inner_;
};

class TracedTransport final : public transport::TransportWrapper {
public:
    TracedTransport(std::unique_ptr<Transport> inner, Tracer& tracer)
        : TransportWrapper(std::move(inner)), tracing_{tracer} {}

    std::unique_ptr<transport::StreamWrapper> make_stream() override { return make_traced_stream(tracing_); }
    std::unique_ptr<transport::RocePortWrapper> make_roce_port(transport::RoceEvents& events) override {
        return make_traced_roce_port(tracing_, events);
    }

    Result<Handle<DatagramPort>> bind_datagram(const Address& local, DatagramEvents& events) override {
        auto wrapper = std::make_unique<TracedDatagramPort>(tracing_, events);
        auto port = TransportWrapper::bind_datagram(local, *wrapper);
        if (!port) return port;
        wrapper->attach(std::move(*port));
        return Handle<DatagramPort>{wrapper.release()};
    }

    void finish(Duration timeout) override {
        record_closing_of_streams(tracing_);
        tracing_.ended = true;
        TransportWrapper::finish(timeout);
    }

    void abandon() override {
        tracing_.ended = true;
        TransportWrapper::abandon();
    }

private:
    Tracing tracing_;
};

}  // namespace

std::unique_ptr<transport::Transport> with_trace(std::unique_ptr<transport::Transport> inner,
                                                 Tracer& tracer) {
    return std::make_unique<TracedTransport>(std::move(inner), tracer);
}

}  // namespace weft::provider::tracing
