#include "transport/wrapper.hpp"

namespace weft::transport {
namespace {

class PortWrapper final : public Port, public ListenerEvents {
public:
    PortWrapper(TransportWrapper& transport, Handle<Port> inner)
        : transport_(transport), inner_(std::move(inner)) {}

    [[nodiscard]] Address local() const override { return inner_->local(); }
    void vacate() override { inner_->vacate(); }

    Result<> listen(int backlog, const StreamOptions& options, ListenerEvents& events) override {
        events_ = &events;
        return inner_->listen(backlog, options, *this);
    }

    Result<Handle<Stream>> connect(const Address& remote, const StreamOptions& options,
                                   StreamEvents& events) override {
        auto wrapper = transport_.make_stream();
        wrapper->set_events(events);
        auto stream = inner_->connect(remote, options, *wrapper);
        if (!stream) return stream;
        wrapper->attach(std::move(*stream));
        return Handle<Stream>{wrapper.release()};
    }

    void release() override { delete this; }

private:
    // The handler may drop this port, the stream, or both.
    StreamEvents* on_accepted(Handle<Stream> stream) override {
        StreamWrapper* wrapper = transport_.make_stream().release();
        Handle<Stream> handle{wrapper};
        wrapper->attach(std::move(stream));
        wrapper->on_accepted();
        StreamEvents* events = events_->on_accepted(std::move(handle));
        if (events == nullptr) return nullptr;
        wrapper->set_events(*events);
        return wrapper;
    }

    TransportWrapper& transport_;
    Handle<Port> inner_;
    ListenerEvents* events_ = nullptr;
};

}  // namespace

Result<Handle<Port>> TransportWrapper::bind(const Address& local, const StreamOptions& options) {
    auto port = inner_->bind(local, options);
    if (!port) return port;
    return Handle<Port>{new PortWrapper{*this, std::move(*port)}};
}

Result<Handle<RocePort>> TransportWrapper::bind_roce(const RoceSettings& settings, RoceEvents& events) {
    auto wrapper = make_roce_port(events);
    auto port = inner_->bind_roce(settings, *wrapper);
    if (!port) return port;
    wrapper->attach(std::move(*port));
    return Handle<RocePort>{wrapper.release()};
}

}  // namespace weft::transport
