#include "transport/sockets/tcp_stream.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "core/base/log.hpp"
#include "transport/sockets/socket_calls.hpp"

namespace weft::transport::sockets {
namespace {

// No event says that the peer has acknowledged everything, so a lingering socket is asked at this interval.
constexpr std::chrono::seconds linger_interval{10};
// The MSS grows with the peer's window, and shrinks with the path's MTU.
constexpr std::size_t bytes_between_mss_reads = std::size_t{1} << 20;

}  // namespace

TcpStream::TcpStream(Reactor& reactor, sys::Descriptor descriptor, State state, const Address& remote,
                     const StreamOptions& options)
    : Socket(reactor, std::move(descriptor)),
      state_(state),
      local_(local_address(fd()).value_or(Address{}).unmapped()),
      remote_(remote.unmapped()),
      segment_per_frame_(options.segment_per_frame) {
    if (state == State::open) read_mss();
}

void TcpStream::read_mss() {
    sent_since_mss_read_ = 0;
    if (const auto mss = get_option(fd(), IPPROTO_TCP, TCP_MAXSEG)) mss_ = static_cast<std::size_t>(*mss);
}

void TcpStream::send(const FrameBatch& frames) {
    assert(!busy());
    sent_since_mss_read_ += frames.size();
    if (sent_since_mss_read_ >= bytes_between_mss_reads) read_mss();
    const std::size_t written = segment_per_frame_ ? 0 : write(frames.pieces(), 0);
    if (written < frames.size() && error_ == std::errc{}) {
        keep_rest(frames, written);
        if (segment_per_frame_ && error_ == std::errc{}) flush_backlog();
        reactor().update(*this);
    }
}

std::size_t TcpStream::write(std::span<const ByteView> pieces, int flags) {
    flags |= MSG_NOSIGNAL | MSG_DONTWAIT;
    Result<long> written;
    if (pieces.size() == 1) {
        written = sys::call(SYS_sendto, fd(), pieces[0].data(), pieces[0].size(), flags, nullptr, 0);
    } else {
        const std::span<iovec> vectors = reactor().gather_list();
        std::ranges::transform(pieces, vectors.begin(), [](ByteView piece) {
            return iovec{const_cast<std::byte*>(piece.data()), piece.size()};
        });
        const msghdr message{.msg_iov = vectors.data(), .msg_iovlen = pieces.size()};
        written = sys::call(SYS_sendmsg, fd(), &message, flags);
    }
    reactor().note_output(static_cast<std::size_t>(written.value_or(0)));
    if (!written && !would_block(written.error())) fail(written.error());
    return static_cast<std::size_t>(written.value_or(0));
}

// After an error such as EFAULT the socket is still sound, and no read would ever come to report it.
void TcpStream::fail(std::errc reason) {
    error_ = reason;
    (void)sys::call(SYS_shutdown, fd(), SHUT_RD);
}

void TcpStream::keep_rest(const FrameBatch& frames, std::size_t written) try {
    backlog_ = reactor().take_backlog();
    backlog_sent_ = 0;
    std::uint32_t kept = 0;
    frames.for_each_of_last(frames.size() - written, [&](ByteView piece) {
        copy_bytes(std::span{*backlog_}.subspan(kept), piece);
        kept += static_cast<std::uint32_t>(piece.size());
    });
    if (segment_per_frame_) {
        record_ends_.assign(frames.frame_ends().rbegin(), frames.frame_ends().rend());
    } else {
        record_ends_.assign(1, kept);
    }
} catch (const std::bad_alloc&) {
    fail(std::errc::not_enough_memory);
}

bool TcpStream::flush_backlog() {
    bool progressed = false;
    while (!record_ends_.empty()) {
        const ByteView rest = std::span{*backlog_}.first(record_ends_.back()).subspan(backlog_sent_);
        // MSG_EOR keeps the kernel from adding the next write to the same segment.
        const std::size_t written = write({&rest, 1}, segment_per_frame_ ? MSG_EOR : 0);
        backlog_sent_ += written;
        progressed |= written != 0;
        if (written < rest.size()) return progressed;
        record_ends_.pop_back();
    }
    reactor().give_back(std::move(backlog_));
    return true;
}

tcp_info TcpStream::info() const {
    tcp_info found{};
    socklen_t size = sizeof found;
    (void)sys::call(SYS_getsockopt, fd(), IPPROTO_TCP, TCP_INFO, &found, &size);
    return found;
}

std::uint64_t TcpStream::retransmissions() const { return info().tcpi_total_retrans; }

// SIOCOUTQ gives the bytes that are unacknowledged, and SIOCOUTQNSD those that are unsent. Both count a FIN.
std::size_t TcpStream::queued(unsigned long request) const {
    int size = 0;
    (void)sys::call(SYS_ioctl, fd(), request, &size);
    return static_cast<std::size_t>(std::max(size - (is_shut_down_ ? 1 : 0), 0));
}

// The backlog does not count, because no request in it has completed.
std::uint64_t TcpStream::undelivered() const {
    if (state_ != State::open && state_ != State::lingering) return 0;
    const std::size_t size = queued(SIOCOUTQ);
    return size != 0 && info().tcpi_state != TCP_CLOSE ? size : 0;
}

Events TcpStream::interest() const {
    if (state_ == State::connecting) return writable;
    if (state_ == State::closed) return 0;
    const bool needs_room = backlog_ && error_ == std::errc{};
    return (peer_closed_ ? 0 : readable) | (needs_room ? writable : 0);
}

bool TcpStream::service(Events ready) {
    if (state_ == State::connecting) return ready != 0 && finish_connecting();
    bool progressed = (ready & readable) != 0 && fd() >= 0 && receive();
    if ((ready & writable) != 0) progressed |= send_more();
    return progressed;
}

bool TcpStream::send_more() {
    if ((interest() & writable) == 0 || fd() < 0) return false;
    const bool progressed = flush_backlog();
    if (state_ == State::lingering) {
        linger();
    } else if (!busy() && events_ != nullptr) {
        events_->on_drained();
    }
    return progressed;
}

bool TcpStream::finish_connecting() {
    const auto error = static_cast<std::errc>(get_option(fd(), SOL_SOCKET, SO_ERROR).value_or(EIO));
    if (error != std::errc{}) {
        end(error);
        return true;
    }
    state_ = State::open;
    read_mss();
    events_->on_connected();
    return true;
}

// Each call makes only one read, so that no connection keeps the others waiting.
bool TcpStream::receive() {
    const MutableBytes buffer = reactor().receive_buffer();
    return on_read(
        sys::call(SYS_recvfrom, fd(), buffer.data(), buffer.size(), MSG_DONTWAIT, nullptr, nullptr)
            .map([&](long size) { return ByteView{buffer.first(static_cast<std::size_t>(size))}; }));
}

bool TcpStream::on_read(const Result<ByteView>& bytes) try {
    if (!bytes && would_block(bytes.error())) return false;
    if (!bytes || bytes->empty()) {
        end(bytes ? error_ : bytes.error());
    } else {
        reactor().note_input(*this, bytes->size());
        if (events_ != nullptr) events_->on_received(*bytes);
    }
    return true;
} catch (const std::bad_alloc&) {
    reset();  // Bytes have been lost.
    end(std::errc::not_enough_memory);
    return true;
}

void TcpStream::end(std::errc reason) {
    peer_closed_ = true;
    if (reason != std::errc{}) error_ = reason;
    const bool was_silent = reason == std::errc::timed_out || reason == std::errc::host_unreachable ||
                            reason == std::errc::network_unreachable;
    if (const std::size_t lost = was_silent && state_ != State::connecting ? queued(SIOCOUTQ) : 0; lost != 0)
        log::error("{} bytes for {} are lost, because its host stopped answering", lost, remote_.to_string());
    if (state_ == State::lingering) return linger();
    if (reason != std::errc{}) state_ = State::closed;
    if (StreamEvents* events = std::exchange(events_, nullptr)) events->on_closed(reason);
}

// Unlike close, this takes effect even while a forked child holds the socket.
void TcpStream::reset() {
    const sockaddr nowhere{.sa_family = AF_UNSPEC};
    (void)sys::call(SYS_connect, fd(), &nowhere, sizeof nowhere);
    state_ = State::closed;
    error_ = std::errc::connection_aborted;
}

void TcpStream::shutdown() {
    if (!std::exchange(is_shut_down_, true)) (void)sys::call(SYS_shutdown, fd(), SHUT_WR);
}

void TcpStream::abort() {
    events_ = nullptr;
    reset();
}

void TcpStream::release() {
    events_ = nullptr;
    if (state_ == State::connecting) reset();
    if (state_ == State::closed || fd() < 0) return reactor().retire(*this);
    state_ = State::lingering;
    linger();
    if (fd() >= 0) reactor().set_deadline(*this, linger_interval);
}

// Closing a socket that still has input to come would reset it, and lose what the peer has yet to read.
void TcpStream::linger() {
    if (error_ != std::errc{}) return reactor().retire(*this);
    if (backlog_) return;
    shutdown();
    // The kernel soon gives up on a closed socket whose peer has no room, even if that peer answers.
    if (peer_closed_ && queued(SIOCOUTQNSD) == 0) reactor().retire(*this);
}

// While the peer lacks data, only TCP may give it up, which it does not as long as the peer's host answers.
void TcpStream::on_deadline() {
    if (undelivered() != 0) return reactor().set_deadline(*this, linger_interval);
    reactor().retire(*this);
}

}  // namespace weft::transport::sockets
