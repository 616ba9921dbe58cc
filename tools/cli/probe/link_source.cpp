#include "tools/cli/probe/link_source.hpp"

#include <netinet/tcp.h>
#include <poll.h>

#include <random>
#include <thread>

#include "core/settings/quantity.hpp"
#include "mpa/port_mapper.hpp"
#include "tools/cli/probe/outcome.hpp"

namespace weft::probe {
namespace {

using namespace std::chrono_literals;

sys::Descriptor open_socket(const Address& address, int type) {
    return sys::Descriptor{socket(address.domain(), type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
}

void set_option(const sys::Descriptor& socket, int level, int name, int value) {
    setsockopt(socket.get(), level, name, &value, sizeof value);
}

// Calls bind or connect, and returns errno or 0.
int call_with(decltype(connect) call, const sys::Descriptor& socket, const Address& address) {
    const sockaddr_in6 storage = address.to_sockaddr();
    return call(socket.get(), reinterpret_cast<const sockaddr*>(&storage), address.sockaddr_size()) == 0
               ? 0
               : errno;
}

Address local_address(const sys::Descriptor& socket) {
    sockaddr_in6 storage{};
    socklen_t size = sizeof storage;
    getsockname(socket.get(), reinterpret_cast<sockaddr*>(&storage), &size);
    return Address::from_sockaddr(storage);
}

class Connector : public LinkSource {
public:
    Connector(const Address& remote, const Timing& timing) : remote_(remote), timing_(timing) {}

    [[nodiscard]] mpa::Role role() const override { return mpa::Role::initiator; }

    Link next(int mss) override {
        const Instant deadline = Clock::now() + timing_.peer;
        int error = 0;
        do {
            auto socket = bound_socket(mss);
            error = establish(socket, remote_, deadline);
            if (error == ECONNREFUSED) {
                // The mapper is told where the connection will come from, so that is chosen first.
                socket = bound_socket(mss);
                const Address mapped = ask_mapper(local_address(socket).port);
                if (mapped != remote_) error = establish(socket, mapped, deadline);
            }
            if (error == 0) return Link{std::move(socket), true, timing_.connection};
            std::this_thread::sleep_for(50ms);
        } while (Clock::now() < deadline);
        throw PeerGone{fmt::format("no connection to {} in {}: {}", remote_.to_string(),
                                   format_duration(timing_.peer), log::describe(std::errc{error}))};
    }

private:
    [[nodiscard]] sys::Descriptor bound_socket(int mss) const {
        auto socket = open_socket(remote_, SOCK_STREAM);
        if (!socket) {
            throw PeerGone{fmt::format("cannot make a socket for {}: {}", remote_.to_string(),
                                       log::describe(std::errc{errno}))};
        }
        if (mss != 0) set_option(socket, IPPROTO_TCP, TCP_MAXSEG, mss);
        call_with(bind, socket, Address{.family = remote_.family});
        return socket;
    }

    [[nodiscard]] int establish(const sys::Descriptor& socket, const Address& to, Instant deadline) const {
        int error = call_with(connect, socket, to);
        if (error != EINPROGRESS) return error;
        if (!wait_for(socket.get(), POLLOUT, std::max(deadline, Clock::now() + timing_.connection))) {
            return ETIMEDOUT;
        }
        socklen_t size = sizeof error;
        getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
        return error;
    }

    [[nodiscard]] Address ask_mapper(std::uint16_t own_port) const {
        const auto socket = open_socket(remote_, SOCK_DGRAM);
        if (call_with(connect, socket, remote_.with_port(mpa::port_mapper_port)) != 0) return remote_;
        mpa::MapperQuery query{local_address(socket).with_port(own_port), remote_, std::random_device{}()};
        const auto say = [&](const std::optional<mpa::MapperMessage>& message) {
            const Bytes bytes = message ? message->emit() : Bytes{};
            if (message && send(socket.get(), bytes.data(), bytes.size(), 0) < 0) query.on_unreachable();
        };
        for (say(query.on_time(Clock::now())); !query.done(); say(query.on_time(Clock::now()))) {
            if (!wait_for(socket.get(), POLLIN, query.deadline())) continue;
            std::array<std::byte, 128> buffer{};
            const ssize_t size = recv(socket.get(), buffer.data(), buffer.size(), 0);
            if (size < 0) break;
            say(query.on_datagram(query.mapper(), {buffer.data(), static_cast<std::size_t>(size)}));
        }
        return query.listener();
    }

    Address remote_;
    Timing timing_;
};

class Listener : public LinkSource {
public:
    Listener(sys::Descriptor socket, const Timing& timing)
        : socket_(std::move(socket)), local_(local_address(socket_)), timing_(timing) {
        if (local_.is_loopback()) return;
        mapper_ = open_socket(local_, SOCK_DGRAM);
        set_option(mapper_, IPPROTO_IPV6, IPV6_V6ONLY, 0);
        if (call_with(bind, mapper_, local_.with_port(mpa::port_mapper_port)) != 0) mapper_.close();
    }

    [[nodiscard]] mpa::Role role() const override { return mpa::Role::responder; }

    Link next(int /*mss*/) override {
        for (const Instant deadline = Clock::now() + timing_.peer; Clock::now() < deadline;) {
            std::array watched{pollfd{socket_.get(), POLLIN}, pollfd{mapper_.get(), POLLIN}};
            poll(watched.data(), watched.size(), 50);
            if (watched[1].revents != 0) answer_query();
            sys::Descriptor accepted{accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC)};
            if (accepted) return Link{std::move(accepted), false, timing_.connection};
        }
        throw PeerGone{
            fmt::format("nobody connected to {} in {}", local_.to_string(), format_duration(timing_.peer))};
    }

private:
    void answer_query() {
        std::array<std::byte, 128> buffer{};
        sockaddr_in6 storage{};
        auto* from = reinterpret_cast<sockaddr*>(&storage);
        socklen_t from_size = sizeof storage;
        const ssize_t size = recvfrom(mapper_.get(), buffer.data(), buffer.size(), 0, from, &from_size);
        if (size < 0) return;
        const auto request = mpa::MapperMessage::parse({buffer.data(), static_cast<std::size_t>(size)});
        if (!request || request->type != mpa::MapperMessage::Type::request) return;
        const Bytes answer = answer_to(*request, request->listener.port == local_.port).emit();
        sendto(mapper_.get(), answer.data(), answer.size(), 0, from, from_size);
    }

    sys::Descriptor socket_;
    sys::Descriptor mapper_;
    Address local_;
    Timing timing_;
};

}  // namespace

std::unique_ptr<LinkSource> connect_to(const Address& remote, const Timing& timing) {
    return std::make_unique<Connector>(remote, timing);
}

Result<std::unique_ptr<LinkSource>, std::string> listen_on(const Address& local, const Timing& timing) {
    auto socket = open_socket(local, SOCK_STREAM);
    int error = socket ? 0 : errno;
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (error == 0) error = call_with(bind, socket, local);
    if (error == 0 && listen(socket.get(), 1) != 0) error = errno;
    if (error != 0) {
        return failure(fmt::format("cannot listen on {}: {}; name a free port on an address of this host",
                                   local.to_string(), log::describe(std::errc{error})));
    }
    return std::make_unique<Listener>(std::move(socket), timing);
}

}  // namespace weft::probe
