// The segments that a connection sends.
#include "transport/tcpip/connection.hpp"
#include "transport/tcpip/tcp.hpp"

namespace weft::tcpip {
namespace {

constexpr Duration challenge_interval = std::chrono::milliseconds{50};

}  // namespace

// Sends what the windows allow. What the link has no buffer for stays queued, to be tried again.
void Connection::transmit(Instant now) {
    const auto link_ready = [&] {
        if (tcp_.ipv4().ready(id_.remote.ip)) return true;
        tcp_.schedule(*this);
        return false;
    };
    if (state_ == State::closed) {
        if (reset_owed_ && link_ready()) send_reset(now);
        return;
    }
    while (sender_ && sender_->wants_to_send() && link_ready()) {
        send(sender_->take(tcp_.ipv4().max_unsegmented(id_.remote.ip), now), *sender_, now);
    }
    if (now >= ack_at_ && link_ready()) send_ack(now);
    tcp_.wake_by(*this, deadline());
}

void Connection::send(const Transmission& run, Sender& sender, Instant now) {
    if (run.repeated) {
        ++retransmissions_;
        ++tcp_.counters().retransmissions;
    }
    if (run.fin) return emit({.seq = run.seq, .fin = true}, {}, now);
    const auto send_part = [&](Seq seq, std::size_t size, std::size_t segment_size) {
        const bool push = seq + size == sender.queue().end();
        emit({.seq = seq, .psh = push}, sender.queue().read(seq, size), now, segment_size);
    };
    if (!run.repeated)
        return send_part(run.seq, run.size, run.size > run.segment_size ? run.segment_size : 0);
    // A transmission needs cutting only if the path's MTU has fallen since it was first sent.
    for (std::size_t done = 0; done < run.size; done += run.segment_size) {
        send_part(run.seq + done, std::min(run.segment_size, run.size - done), 0);
    }
}

void Connection::send_syn(Instant now) {
    const std::size_t mss = tcp_.config().mtu - Ipv4Header::size - TcpHeader::min_size;
    TcpHeader header{.seq = terms_.first - 1, .syn = true, .mss = mss, .sack_permitted = terms_.sack};
    if (window_scaling_) header.window_shift = receive_shift_;
    emit(header, {}, now);
}

// SACK blocks ride only on empty segments, which leaves a frame the same room in every segment.
void Connection::send_ack(Instant now) {
    TcpHeader header{.seq = send_next()};
    if (terms_.sack && reassembly_) header.sack = reassembly_->blocks(timestamps_ ? 3 : 4);
    emit(header, {}, now);
}

// RFC 5961 §7: throttled, or two confused ends would answer each other for ever.
void Connection::send_challenge_ack(Instant now) {
    if (now < next_challenge_at_) return;
    next_challenge_at_ = now + challenge_interval;
    send_ack(now);
}

// An old sequence number draws an ACK, and with it the peer's window (RFC 9293 §3.8.4).
void Connection::send_probe(Instant now) { emit({.seq = sender_->unacknowledged() - 1}, {}, now); }

void Connection::send_reset(Instant now) {
    reset_owed_ = false;
    emit({.seq = send_next(), .rst = true}, {}, now);
}

void Connection::emit(TcpHeader header, Payload payload, Instant now, std::size_t segment_size) {
    header.source_port = id_.local_port;
    header.destination_port = id_.remote.port;
    const std::size_t window = header.syn ? receive_window_ : receive_window_ >> receive_shift_;
    header.window = static_cast<std::uint16_t>(std::min<std::size_t>(window, 0xffff));
    if (timestamps_) header.timestamps = {timestamp(now), recent_timestamp_};
    if (state_ != State::syn_sent) {
        header.ack = last_ack_sent_ = receive_next_;
        unacknowledged_segments_ = 0;
        ack_at_ = never;
    }

    std::array<std::byte, TcpHeader::max_size> bytes;
    const std::size_t size = header.emit(bytes);
    tcp_.ipv4().send(
        {.destination = id_.remote.ip, .protocol = Ipv4Header::tcp, .type_of_service = type_of_service_},
        ByteView{bytes}.first(size), payload, now, segment_size);
}

// RFC 7323 §5.4: a tick is a millisecond.
Seq Connection::timestamp(Instant now) const {
    const auto ticks = std::chrono::floor<std::chrono::milliseconds>(now.time_since_epoch());
    return timestamp_offset_ + static_cast<std::size_t>(ticks.count());
}

}  // namespace weft::tcpip
