#include "transport/memory/memory_stream.hpp"

#include <fmt/core.h>

#include "core/base/random.hpp"
#include "transport/sockets/socket_calls.hpp"

namespace weft::transport::memory {
namespace {

using sockets::writable;

// The reader starts on one record while the next is written. Two of these frames hold a message of 64 KiB.
constexpr std::size_t stream_frame_size = std::size_t{32} * 1024 + 32;
constexpr std::size_t stream_piece_size = std::size_t{16} * 1024;
constexpr int most_queued_messages = 4096;

// Each message on the socket begins with its kind, and with whether its sender is observed.
constexpr std::size_t message_header_size = 2;

std::atomic<std::uint64_t> settled_streams;

std::string stream_inbox_name(std::uint64_t number) { return fmt::format("weft-streams-{:016x}", number); }

class StreamRecipient final : public Recipient {
public:
    explicit StreamRecipient(StreamHub& hub) : hub_(hub) {}

    void on_record(std::uint64_t key, ByteView bytes) override {
        if (const auto entry = hub_.streams.find(key); entry != hub_.streams.end())
            entry->second->on_record(bytes);
    }

private:
    StreamHub& hub_;
};

}  // namespace

MemoryStream::MemoryStream(Reactor& reactor, sys::Descriptor socket, StreamHub& hub, const Address& local,
                           const Address& remote, StreamEvents* connector)
    : Socket(reactor, std::move(socket)),
      hub_(&hub),
      events_(connector),
      local_(local),
      remote_(remote),
      is_connecting_(connector != nullptr) {}

std::size_t MemoryStream::mss() const { return stream_frame_size; }

// If any of this fails, the peer goes on sending through the socket.
void MemoryStream::settle() {
    if (key_ != 0 || fd() < 0) return;
    if (!hub_->inbox) {
        hub_->inbox_number = sys::random();
        auto inbox = Inbox::open(reactor(), stream_inbox_name(hub_->inbox_number),
                                 [hub = hub_] { return std::make_unique<StreamRecipient>(*hub); });
        if (!inbox) return;
        hub_->inbox = std::move(*inbox);
    }
    const Mailbox own{hub_->inbox_number, sys::random() | 1, settled_streams};
    if (!hub_->streams.emplace(own.key, this).second) return;
    key_ = own.key;
    ++settled_streams;
    (void)send_message(Message::inbox, std::as_bytes(std::span{&own, 1}));
}

Result<> MemoryStream::send_message(Message kind, ByteView body) const {
    std::array header{static_cast<std::uint8_t>(kind), static_cast<std::uint8_t>(hub_->is_observed)};
    std::array pieces{iovec{header.data(), header.size()},
                      iovec{const_cast<std::byte*>(body.data()), body.size()}};
    const msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
    return sys::call(SYS_sendmsg, fd(), &message, MSG_DONTWAIT | MSG_NOSIGNAL).map([](long) {});
}

// The pipe is used only once its reader has mapped it, because that may fail.
void MemoryStream::try_pipe() {
    if (key_ == 0 || !peer_) return;
    if (!outlet_) {
        std::erase_if(hub_->outlets, [](const auto& entry) { return entry.second.expired(); });
        std::weak_ptr<Outlet>& shared = hub_->outlets[peer_->inbox_number];
        if (shared.expired())
            shared =
                Outlet::open(reactor(), stream_inbox_name(peer_->inbox_number), 0, peer_->settled_streams);
        if (!(outlet_ = shared.lock())) return peer_.reset();
    }
    writes_pipe_ = outlet_->was_mapped_by_reader();
}

bool MemoryStream::busy() const {
    if (writes_pipe_ && !outlet_->is_open()) hang_up();
    return holds_unsent() || (writes_pipe_ && !outlet_->admits(turn_));
}

// Both ends still read what has come, and then find the stream's end.
void MemoryStream::hang_up() const { (void)sys::call(SYS_shutdown, fd(), SHUT_RDWR); }

// A record holds whole frames, so that the reader need not piece any together. Returns the bytes written.
std::size_t MemoryStream::write_frames(const FrameBatch& frames) {
    const ByteView* piece = frames.pieces().data();
    ByteView rest;
    const auto gather = [&](MutableBytes record) {
        while (!record.empty()) {
            if (rest.empty()) rest = *piece++;
            const std::size_t size = std::min(rest.size(), record.size());
            copy_between_cores(record, rest.first(size));
            record = record.subspan(size);
            rest = rest.subspan(size);
        }
    };
    std::size_t written = 0;
    for (const std::size_t end : frames.frame_ends()) {
        if (end - written < stream_piece_size && end != frames.size()) continue;
        const auto record = outlet_->reserve(peer_->key, end - written);
        if (!record) break;
        gather(*record);
        outlet_->commit();
        written = end;
        outlet_->wake_reader();
    }
    return written;
}

void MemoryStream::send(const FrameBatch& frames) try {
    if (!writes_pipe_) try_pipe();
    const std::size_t written = writes_pipe_ ? write_frames(frames) : 0;
    if (written == frames.size()) return;
    backlog_ = reactor().take_backlog();
    backlog_size_ = backlog_sent_ = 0;
    frames.for_each_of_last(frames.size() - written, [&](ByteView piece) {
        copy_bytes(std::span{*backlog_}.subspan(backlog_size_), piece);
        backlog_size_ += piece.size();
    });
    flush_backlog();
    reactor().update(*this);
} catch (const std::bad_alloc&) {
    cannot_send_ = true;
    hang_up();
}

void MemoryStream::flush_backlog() {
    if (!backlog_) return;
    while (backlog_sent_ < backlog_size_ && !cannot_send_) {
        const ByteView rest = std::span{*backlog_}.first(backlog_size_).subspan(backlog_sent_);
        const ByteView piece = rest.first(std::min(rest.size(), stream_piece_size));
        if (writes_pipe_) {
            cannot_send_ = !outlet_->is_open();
            if (!outlet_->write(peer_->key, piece)) return outlet_->await_room(turn_);
            outlet_->wake_reader();
        } else if (const auto sent = send_message(Message::data, piece); sent) {
            reactor().note_memory_output(piece.size());
        } else {
            cannot_send_ = !sockets::would_block(sent.error());
            if (cannot_send_) hang_up();
            return;
        }
        backlog_sent_ += piece.size();
    }
    reactor().give_back(std::move(backlog_));
}

void MemoryStream::on_room() {
    flush_backlog();
    if (is_released_) {
        if (!backlog_ || cannot_send_) close();
    } else if (events_ != nullptr && !busy()) {
        events_->on_drained();
    }
}

Events MemoryStream::interest() const {
    const bool awaits_socket = backlog_ && !writes_pipe_ && !cannot_send_;
    return (peer_closed_ ? 0 : sockets::readable) | (is_connecting_ || awaits_socket ? writable : 0);
}

bool MemoryStream::service(Events ready) {
    if (ready != 0 && std::exchange(is_connecting_, false)) {
        if (events_ != nullptr) events_->on_connected();
        return true;
    }
    const bool has_read = (ready & sockets::readable) != 0 && read_socket(true);
    if ((ready & interest() & writable) == 0 || fd() < 0) return has_read;
    on_room();
    return true;
}

// Returns whether there was a message.
bool MemoryStream::read_socket(bool may_end) {
    const MutableBytes buffer = reactor().receive_buffer();
    const auto size =
        sys::call(SYS_recvfrom, fd(), buffer.data(), buffer.size(), MSG_DONTWAIT, nullptr, nullptr);
    // This error says only that the peer left something unread. What it sent is still to come.
    if (!size) return size.error() == std::errc::connection_reset;
    if (static_cast<std::size_t>(*size) < message_header_size) {
        if (may_end) end();
        return may_end;
    }
    peer_is_observed_ = buffer[1] != std::byte{0};
    const ByteView body = buffer.first(static_cast<std::size_t>(*size)).subspan(message_header_size);
    switch (static_cast<Message>(buffer[0])) {
        case Message::data: deliver(body); break;
        case Message::inbox:
            if (!outlet_ && body.size() == sizeof(Mailbox))
                std::memcpy(&peer_.emplace(), body.data(), body.size());
            break;
        default:
            cannot_send_ = true;
            reset_by_peer_ = true;
            (void)sys::call(SYS_shutdown, fd(), SHUT_RD);
    }
    return true;
}

void MemoryStream::on_record(ByteView bytes) {
    // What the peer sent before it turned to the pipe is in the socket by now.
    if (!std::exchange(reads_pipe_, true)) {
        for (int i = 0; i < most_queued_messages && fd() >= 0 && read_socket(false); ++i) continue;
    }
    if (!hub_->is_observed) return deliver(bytes);
    // An observer must see the very bytes that the protocol acts on.
    for (const MutableBytes copy = reactor().receive_buffer(); !bytes.empty();) {
        const std::size_t size = std::min(bytes.size(), copy.size());
        copy_bytes(copy, bytes.first(size));
        deliver(copy.first(size));
        bytes = bytes.subspan(size);
    }
}

void MemoryStream::deliver(ByteView bytes) try {
    if (events_ != nullptr && !bytes.empty()) events_->on_received(bytes);
} catch (const std::bad_alloc&) {
    StreamEvents* events = events_;
    abort();  // Bytes have been lost.
    if (events != nullptr) events->on_closed(std::errc::not_enough_memory);
}

// What the peer wrote to the pipe before it closed, or was killed, comes first.
void MemoryStream::end() {
    if (key_ != 0) hub_->inbox->catch_up();
    peer_closed_ = true;
    if (is_released_ && cannot_send_) return close();
    if (StreamEvents* events = std::exchange(events_, nullptr))
        events->on_closed(reset_by_peer_ ? std::errc::connection_reset : std::errc{});
}

void MemoryStream::shutdown() { (void)sys::call(SYS_shutdown, fd(), SHUT_WR); }

void MemoryStream::abort() {
    (void)send_message(Message::reset, {});
    hang_up();
    events_ = nullptr;
    cannot_send_ = peer_closed_ = true;
    reactor().update(*this);
}

void MemoryStream::release() {
    events_ = nullptr;
    is_released_ = true;
    if (!backlog_ || cannot_send_ || fd() < 0) close();
}

// What has been sent stays with the peer, so nothing need be waited for.
void MemoryStream::close() {
    settled_streams -= hub_->streams.erase(key_);
    if (outlet_) outlet_->forget(turn_);
    writes_pipe_ = false;
    outlet_.reset();
    // Unlike close, this takes effect even while a forked child holds the socket.
    hang_up();
    reactor().retire(*this);
}

}  // namespace weft::transport::memory
