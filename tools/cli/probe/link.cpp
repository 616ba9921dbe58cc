#include "tools/cli/probe/link.hpp"

#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>
#include <thread>

#include "tools/cli/probe/outcome.hpp"

namespace weft::probe {
namespace {

using namespace std::chrono_literals;
using Kind = Transcript::Entry::Kind;

// The limit is several times what the largest case asks for.
constexpr std::size_t most_received = 2 << 20;

Address address_from(int socket, decltype(getsockname) query) {
    sockaddr_in6 storage{};
    socklen_t size = sizeof storage;
    query(socket, reinterpret_cast<sockaddr*>(&storage), &size);
    return Address::from_sockaddr(storage).unmapped();
}

}  // namespace

bool wait_for(int descriptor, short events, Instant deadline) {
    for (auto now = Clock::now(); now < deadline; now = Clock::now()) {
        const auto left =
            std::chrono::ceil<std::chrono::milliseconds>(std::min<Duration>(deadline - now, 1min));
        pollfd watched{.fd = descriptor, .events = events};
        if (poll(&watched, 1, static_cast<int>(left.count())) > 0) return true;
    }
    return false;
}

Link::Link(sys::Descriptor socket, bool we_connected, Duration time_limit)
    : socket_(std::move(socket)),
      deadline_(Clock::now() + time_limit),
      transcript_{address_from(socket_.get(), getsockname), address_from(socket_.get(), getpeername),
                  we_connected} {
    const int on = 1;
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

void Link::send(ByteView bytes) {
    while (!bytes.empty() && wait_for(socket_.get(), POLLOUT, deadline_)) {
        const ssize_t sent =
            ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT | MSG_EOR);
        if (sent < 0 && errno == EAGAIN) continue;
        if (sent < 0) {
            reset_ = reset_ || errno == ECONNRESET;
            return;
        }
        record(true, Kind::data, bytes.first(static_cast<std::size_t>(sent)));
        bytes = bytes.subspan(static_cast<std::size_t>(sent));
    }
}

void Link::trickle(ByteView bytes, std::size_t piece) {
    for (std::size_t at = 0; at < bytes.size(); at += piece) {
        send(bytes.subspan(at, std::min(piece, bytes.size() - at)));
        std::this_thread::sleep_for(1ms);
    }
}

bool Link::receive(Bytes& to, Instant until) {
    std::array<std::byte, 16384> buffer;
    while (!peer_closed_ && wait_for(socket_.get(), POLLIN, std::min(until, deadline_))) {
        const ssize_t size = recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
        if (size < 0 && errno == EAGAIN) continue;
        if (size <= 0) {
            peer_closed_ = true;
            reset_ = reset_ || size < 0;
            record(false, reset_ ? Kind::reset : Kind::fin);
            break;
        }
        const ByteView bytes{buffer.data(), static_cast<std::size_t>(size)};
        received_ += bytes.size();
        require(received_ <= most_received, "the peer sent more than {} bytes that were not asked for",
                most_received);
        record(false, Kind::data, bytes);
        append(to, bytes);
        return true;
    }
    return false;
}

void Link::close() {
    if (!socket_) return;
    if (shutdown(socket_.get(), SHUT_WR) == 0) record(true, Kind::fin);
    // rping copes with one connection at a time, so the next should not overtake this one's end.
    deadline_ = Clock::now() + 1s;
    try {
        for (Bytes rest; receive(rest);) rest.clear();
    } catch (const Outcome&) {
        record(true, Kind::reset);  // Closing with unread bytes sends a reset.
    }
    socket_.close();
}

std::size_t Link::mss() const {
    int mss = 0;
    socklen_t size = sizeof mss;
    getsockopt(socket_.get(), IPPROTO_TCP, TCP_MAXSEG, &mss, &size);
    return static_cast<std::size_t>(mss);
}

void Link::record(bool outbound, Kind kind, ByteView bytes) {
    transcript_.entries.push_back(
        {std::chrono::system_clock::now(), outbound, kind, {bytes.begin(), bytes.end()}});
}

}  // namespace weft::probe
