// Implements `Port` and `Stream` by passing the engine's calls on to the TCP/IP stack.
#include "transport/dpdk/tcp_port.hpp"

namespace weft::transport::dpdk {
namespace {

using tcpip::Connection;
using tcpip::Stack;

class TcpStream final : public Stream {
public:
    TcpStream(DpdkTransport& transport, std::shared_ptr<Connection> connection)
        : transport_(transport), connection_(std::move(connection)) {}

    void send(const FrameBatch& frames) override {
        transport_.act([&](Stack&, Instant now) { connection_->write(frames, now); });
    }
    // Once the port is gone, nothing may seem to have left.
    [[nodiscard]] bool busy() const override { return connection_->busy() || transport_.has_stopped(); }
    void shutdown() override {
        transport_.act([&](Stack&, Instant now) { connection_->shutdown(now); });
    }
    void abort() override {
        transport_.act([&](Stack&, Instant now) { connection_->abort(now); });
    }
    void release() override {
        transport_.act([&](Stack&, Instant now) { connection_->close(now); });
        delete this;
    }

    [[nodiscard]] std::size_t mss() const override { return connection_->mss(); }
    [[nodiscard]] Address local() const override {
        return transport_.own_address().with_port(connection_->id().local_port);
    }
    [[nodiscard]] Address remote() const override { return address_of(connection_->id().remote); }
    [[nodiscard]] std::uint64_t retransmissions() const override { return connection_->retransmissions(); }

private:
    DpdkTransport& transport_;
    std::shared_ptr<Connection> connection_;
};

class TcpPort final : public Port, public tcpip::Listener {
public:
    TcpPort(DpdkTransport& transport, const Address& local) : transport_(transport), local_(local) {}

    [[nodiscard]] Address local() const override { return local_; }

    // A connection is handed over the moment that it opens, so there is no backlog to limit.
    Result<> listen(int /*backlog*/, const StreamOptions& options, ListenerEvents& events) override {
        Result<> result = failure(std::errc::network_down);
        transport_.act([&](Stack& stack, Instant) {
            events_ = &events;
            stack.tcp().listen(local_.port, options, *this);
            log::info("dpdk: listening on {}", local_.to_string());
            result = {};
        });
        return result;
    }

    Result<Handle<Stream>> connect(const Address& remote, const StreamOptions& options,
                                   StreamEvents& events) override {
        const auto endpoint = transport_.endpoint_of(remote);
        if (!endpoint) return failure(endpoint.error());
        Result<std::shared_ptr<Connection>> connection = failure(std::errc::network_down);
        transport_.act([&](Stack& stack, Instant now) {
            connection = stack.tcp().connect({local_.port, *endpoint}, options, events, now);
        });
        if (!connection) return failure(connection.error());
        return Handle<Stream>{new TcpStream{transport_, std::move(*connection)}};
    }

    void release() override {
        transport_.act([&](Stack& stack, Instant now) { stack.tcp().stop_listening(local_.port, now); });
        transport_.release_tcp_port(local_.port);
        delete this;
    }

private:
    // The handler may drop this port, the stream, or both.
    void on_accepted(std::shared_ptr<Connection> connection) override {
        StreamEvents* events = events_->on_accepted(Handle<Stream>{new TcpStream{transport_, connection}});
        if (connection->state() == Connection::State::established) connection->set_events(events);
    }

    DpdkTransport& transport_;
    Address local_;
    ListenerEvents* events_ = nullptr;
};

}  // namespace

Handle<Port> make_tcp_port(DpdkTransport& transport, const Address& local) {
    return Handle<Port>{new TcpPort{transport, local}};
}

}  // namespace weft::transport::dpdk
