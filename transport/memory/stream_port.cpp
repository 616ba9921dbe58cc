#include "transport/memory/stream_port.hpp"

#include <fmt/core.h>

#include "transport/memory/conditions.hpp"
#include "transport/sockets/socket_calls.hpp"
#include "transport/sockets/unix_calls.hpp"

namespace weft::transport::memory {
namespace {

std::string listener_name(const Address& local) {
    return fmt::format("weft-listener-{}-{}%{}", geteuid(), local.to_string(), local.scope);
}

// A connecting socket's name holds both addresses, so the listener has them the moment that it accepts. It
// leaves out the listener's port, and so also reserves the caller's, in place of a second descriptor.
struct CallerName {
    static constexpr std::string_view prefix = "weft-caller-";

    sockaddr_in6 from;
    sockaddr_in6 to;

    static CallerName of(const Address& own, const Address& remote) {
        return {own.to_sockaddr(), remote.with_port(0).to_sockaddr()};
    }
    [[nodiscard]] std::string emit() const {
        return std::string{prefix}.append(reinterpret_cast<const char*>(this), sizeof *this);
    }
    static std::optional<CallerName> parse(std::string_view name) {
        if (!name.starts_with(prefix) || name.size() != prefix.size() + sizeof(CallerName))
            return std::nullopt;
        CallerName parsed{};
        std::memcpy(&parsed, &name[prefix.size()], sizeof parsed);
        return parsed;
    }
};

class MemoryListener final : public Resource, public sockets::Socket {
public:
    MemoryListener(Reactor& reactor, sys::Descriptor socket, StreamHub& hub, std::uint16_t port,
                   ListenerEvents& events)
        : Socket(reactor, std::move(socket)), hub_(hub), port_(port), events_(events) {}

    void release() override { reactor().retire(*this); }

private:
    [[nodiscard]] Events interest() const override { return sockets::readable; }

    bool service(Events /*ready*/) override {
        constexpr int accepts_at_a_time = 32;
        int accepted = 0;
        while (fd() >= 0 && accepted < accepts_at_a_time && accept_one()) ++accepted;
        return accepted != 0;
    }

    bool accept_one() {
        std::string name;
        auto socket = sockets::accept_our_user(fd(), &name);
        if (!socket && socket.error() != std::errc::permission_denied) {
            if (sockets::would_block(socket.error())) return false;
            if (!std::exchange(has_warned_, true))
                log::warn("cannot accept: {}; connections wait until that passes (see ulimit -n)",
                          log::describe(socket.error()));
            reactor().pause(*this);
            return false;
        }
        has_warned_ = false;
        const auto caller = CallerName::parse(name);
        if (!socket || !caller) return true;
        auto& stream = reactor().add<MemoryStream>(std::move(*socket), hub_,
                                                   Address::from_sockaddr(caller->to).with_port(port_),
                                                   Address::from_sockaddr(caller->from), nullptr);
        if (StreamEvents* events = events_.on_accepted(Handle<Stream>{&stream})) stream.set_events(*events);
        return true;
    }

    StreamHub& hub_;
    std::uint16_t port_;
    ListenerEvents& events_;
    bool has_warned_ = false;
};

class StreamPort final : public Port {
public:
    StreamPort(Handle<Port> wire, Transport& network, Reactor& reactor, StreamHub& hub)
        : wire_(std::move(wire)), network_(network), reactor_(reactor), hub_(hub) {}

    [[nodiscard]] Address local() const override { return wire_->local(); }
    void release() override { delete this; }

    Result<> listen(int backlog, const StreamOptions& options, ListenerEvents& events) override {
        // The names come first, so that whoever finds the TCP port open finds them too.
        const Address own = local().unmapped();
        add_name(own, events);
        if (own.family == Address::Family::ipv6 && own.is_wildcard() && !options.ipv6_only)
            add_name({.family = Address::Family::ipv4, .port = own.port}, events);
        const auto listening = wire_->listen(backlog, options, events);
        if (!listening) listeners_.clear();
        return listening;
    }

    Result<Handle<Stream>> connect(const Address& remote, const StreamOptions& options,
                                   StreamEvents& events) override {
        const Address peer = remote.unmapped();
        Address own = local().unmapped();
        if (own.is_wildcard()) own = network_.source_for(peer).value_or(Address{}).with_port(own.port);
        const bool is_here = own.family == peer.family && (peer.is_loopback() || peer.same_host(own));
        if (!is_here || reactor_.abandoned() || loopback_is_captured())
            return wire_->connect(remote, options, events);

        if (Handle<Stream> stream = connect_in_memory(own, peer, events)) return stream;
        auto on_wire = wire_->connect(remote, options, events);
        // The listener may have come between the two tries, as it does when a client races its server.
        if (Handle<Stream> stream = connect_in_memory(own, peer, events)) return stream;
        return on_wire;
    }

private:
    void add_name(const Address& address, ListenerEvents& events) {
        if (auto socket = sockets::listen_at(listener_name(address)))
            listeners_.emplace_back(
                &reactor_.add<MemoryListener>(std::move(*socket), hub_, address.port, events));
    }

    Handle<Stream> connect_in_memory(const Address& own, const Address& remote, StreamEvents& events) {
        auto socket = sockets::open_unix_socket();
        if (!socket || !sockets::bind_name(socket->get(), CallerName::of(own, remote).emit())) return nullptr;
        for (const Address& listener : {remote, Address{.family = remote.family, .port = remote.port}}) {
            if (!sockets::connect_to_our_user(socket->get(), listener_name(listener))) continue;
            if (remote.same_host(local().unmapped())) wire_->vacate();
            return Handle<Stream>{
                &reactor_.add<MemoryStream>(std::move(*socket), hub_, own, remote, &events)};
        }
        return nullptr;
    }

    Handle<Port> wire_;
    Transport& network_;
    Reactor& reactor_;
    StreamHub& hub_;
    std::vector<Handle<Resource>> listeners_;
};

bool is_reserved_by_a_stream(const Address& local) {
    const auto socket = sockets::open_unix_socket();
    return socket && sockets::bind_name(socket->get(), CallerName::of(local, local).emit()) ==
                         failure(std::errc::address_in_use);
}

}  // namespace

Result<Handle<Port>> bind_stream_port(sockets::SocketTransport& network, Reactor& reactor, StreamHub& hub,
                                      const Address& local, const StreamOptions& options) {
    const auto bind = [&](std::uint16_t port) {
        return network.SocketTransport::bind(local.with_port(port), options);
    };
    auto wire = bind(local.port);
    // The kernel does not know which ports streams hold. It offers the odd ones, so their neighbours are
    // tried too.
    constexpr int most_tries = 200;
    for (int i = 0;
         i < most_tries && local.port == 0 && wire && is_reserved_by_a_stream((*wire)->local().unmapped());
         ++i) {
        auto next = bind(i % 2 == 0 ? (*wire)->local().port ^ 1 : 0);
        if (!next) continue;
        (*wire)->vacate();
        wire = std::move(next);
    }
    if (!wire) return wire;
    return Handle<Port>{new StreamPort{std::move(*wire), network, reactor, hub}};
}

}  // namespace weft::transport::memory
