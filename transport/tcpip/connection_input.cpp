// A segment arrives: RFC 9293 §3.10.7, in its order, with the checks of RFC 5961.
#include "transport/tcpip/connection.hpp"
#include "transport/tcpip/tcp.hpp"

namespace weft::tcpip {
namespace {

// The delay is long enough for a reply to carry the ACK, and shorter than our own wait before a loss probe.
constexpr Duration ack_delay = std::chrono::microseconds{500};
// After a loss the peer's window is small, and it cannot spare an ACK.
constexpr unsigned quick_acks_after_loss = 32;
constexpr std::size_t min_path_mtu = 576;

}  // namespace

void Connection::receive(Segment segment, Instant now) {
    tcp_.schedule(*this);
    if (state_ == State::syn_sent) return receive_in_syn_sent(segment, now);
    if (segment.rst) return receive_reset(segment, now);

    if (state_ == State::syn_received && segment.syn && segment.seq + 1 == receive_next_) {
        if (!segment.ack) {
            syn_repeated_ = true;
            return send_syn(now);
        }
        // RFC 9293 §3.5: both sides opened at once. The SYN is old news, and its window is not scaled.
        segment.syn = false;
        segment.seq = receive_next_;
        segment.window >>= terms_.window_shift;
        ack_at_ = now;
    }
    if (segment.syn) return send_challenge_ack(now);  // RFC 5961 §4.2
    if (!admit(segment, now) || !segment.ack || !receive_ack(segment, *segment.ack, now)) return;
    if (segment.length() != 0) receive_data(segment, now);
}

// §3.10.7.3. Data on a SYN is left for the peer to send again.
void Connection::receive_in_syn_sent(const Segment& segment, Instant now) {
    if (segment.ack && *segment.ack != terms_.first) {
        // The peer remembers an earlier connection. It forgets on this reset, and hears our next SYN.
        return tcp_.refuse(id_.remote.ip, segment, now);
    }
    if (segment.rst) {
        if (segment.ack) fail(std::errc::connection_refused);
        return;
    }
    if (!segment.syn) return;
    agree_on_options(segment);
    if (segment.ack) {
        state_ = State::established;
        send_ack(now);
        establish(segment, now);
    } else {
        state_ = State::syn_received;
        send_syn(now);
    }
}

// RFC 5961 §3.2: only the exact number resets. A real peer answers the challenge with it.
void Connection::receive_reset(const Segment& segment, Instant now) {
    if (state_ == State::time_wait) return;  // RFC 1337 §3
    if (segment.seq == receive_next_) {
        fail(state_ == State::syn_received ? std::errc::connection_refused : std::errc::connection_reset);
    } else if (segment.seq.between(receive_next_, receive_next_ + receive_window_)) {
        send_challenge_ack(now);
    }
}

// §3.10.7.4, "first, check sequence number", after RFC 7323 §5.3's check for old duplicates.
bool Connection::admit(const Segment& segment, Instant now) {
    if (timestamps_ && !segment.timestamps) return false;  // RFC 7323 §3.2
    const Seq stamp = timestamps_ && segment.timestamps ? segment.timestamps->value : recent_timestamp_;

    // An empty segment may stand at the window's far edge: the peer has filled the window.
    const std::size_t length = segment.length();
    const Seq last = receive_next_ + (receive_window_ - (length == 0 ? 0 : 1));
    const bool in_window = segment.seq.between(receive_next_, last) ||
                           (length != 0 && (segment.seq + (length - 1)).between(receive_next_, last));
    if (in_window && stamp >= recent_timestamp_) {
        if (segment.seq <= last_ack_sent_) recent_timestamp_ = stamp;  // RFC 7323 §4.3
        return true;
    }

    if (length == 0) {
        send_challenge_ack(now);
    } else {
        quick_acks_ = quick_acks_after_loss;
        send_ack(now);
    }
    return false;
}

// §3.10.7.4, "fifth, check the ACK field". Returns whether to go on to the data.
bool Connection::receive_ack(const Segment& segment, Seq ack, Instant now) {
    if (state_ == State::time_wait) return false;
    if (state_ == State::syn_received) {
        if (ack != terms_.first) {
            tcp_.refuse(id_.remote.ip, segment, now);
            return false;
        }
        establish(segment, now);
        return state_ != State::closed;
    }
    if (!sender_->is_plausible(ack)) {
        send_challenge_ack(now);
        return false;
    }

    unanswered_probes_ = 0;
    keep_alive_at_ = now + tcp_.config().timeout * 3 / 10;
    // The limit on closing does not run while a peer that answers has yet to take our data.
    if (end_at_ != never && !sender_->queue().empty()) end_at_ = now + tcp_.config().timeout;
    std::optional<Instant> echoed;
    if (timestamps_ && segment.timestamps) {
        const std::chrono::milliseconds age(timestamp(now) - segment.timestamps->echo);
        if (age < tcp_.config().timeout) echoed = std::chrono::floor<std::chrono::milliseconds>(now) - age;
    }
    sender_->receive_ack(segment, ack, echoed, now);

    if (!sender_->fin_acknowledged()) return true;
    if (state_ == State::fin_wait_1) state_ = State::fin_wait_2;
    if (state_ == State::closing) enter_time_wait(now);
    if (state_ == State::last_ack) enter_closed();
    return true;
}

// §3.10.7.4, "seventh, process the segment text".
void Connection::receive_data(const Segment& segment, Instant now) {
    if (state_ != State::established && state_ != State::fin_wait_1 && state_ != State::fin_wait_2) return;

    const Seq end = segment.seq + segment.data.size();
    const Seq start = std::max(segment.seq, receive_next_);
    const Seq kept_end = std::min(end, receive_next_ + receive_window_);
    const ByteView data = segment.data.subspan(start - segment.seq, kept_end - start);
    if (segment.fin && kept_end == end) peer_fin_ = end;

    const bool had_gap = reassembly_ && !reassembly_->empty();
    if (had_gap || start != receive_next_) quick_acks_ = quick_acks_after_loss;
    // RFC 5681 §4.2: every second segment is acknowledged, though once for a burst.
    ack_at_ = std::min(ack_at_, ++unacknowledged_segments_ >= 2 ? now : now + ack_delay);

    if (start == receive_next_) {
        deliver(data);
        if (had_gap) {
            const Payload joined = reassembly_->take(receive_next_);
            deliver(joined.first);
            deliver(joined.second);
        }
    } else if (!data.empty()) {
        if (!reassembly_) reassembly_ = std::make_unique<Reassembly>(receive_window_);
        reassembly_->insert(receive_next_, start, data);
    }

    if (state_ == State::closed) return;
    if (peer_fin_ == receive_next_) return receive_fin(now);
    if (quick_acks_ != 0) {  // RFC 5681 §4.2: around a gap, every segment is acknowledged at once.
        --quick_acks_;
        send_ack(now);
    }
}

void Connection::deliver(ByteView bytes) {
    if (state_ == State::closed || bytes.empty()) return;
    receive_next_ += bytes.size();
    if (events_ != nullptr) events_->on_received(bytes);
}

// §3.10.7.4, "eighth, check the FIN bit".
void Connection::receive_fin(Instant now) {
    receive_next_ += 1;
    reassembly_.reset();
    send_ack(now);
    if (state_ == State::fin_wait_2) {
        enter_time_wait(now);
    } else {
        state_ = state_ == State::fin_wait_1 ? State::closing : State::close_wait;
    }
    if (auto* events = std::exchange(events_, nullptr)) events->on_closed({});
}

// RFC 6191 §2: a SYN that is newer than all of the old connection may end TIME-WAIT.
bool Connection::is_superseded_by(const Segment& segment) const {
    if (state_ != State::time_wait || !segment.syn || segment.ack || segment.rst) return false;
    if (timestamps_ && segment.timestamps && segment.timestamps->value > recent_timestamp_) return true;
    return segment.seq > receive_next_;
}

// RFC 5927 §4.1: believe a report only if it quotes a segment that is in flight.
void Connection::receive(const Unreachable& report) {
    using Code = Unreachable::Code;
    if (report.code != Code::fragmentation_needed) {
        // RFC 9293 §3.9.2.2: an open connection outlasts a routing fault.
        if (state_ != State::syn_sent || report.seq + 1 != terms_.first) return;
        if (report.code == Code::network) return fail(std::errc::network_unreachable);
        const bool refused = report.code == Code::port || report.code == Code::protocol;
        return fail(refused ? std::errc::connection_refused : std::errc::host_unreachable);
    }

    if (!sender_ || report.seq - sender_->unacknowledged() >= sender_->next() - sender_->unacknowledged())
        return;
    const std::size_t headers = Ipv4Header::size + TcpHeader::min_size + (timestamps_ ? Timestamps::size : 0);
    const std::size_t mss = std::max(report.next_hop_mtu, min_path_mtu) - headers;
    if (mss >= sender_->mss()) return;
    sender_->shrink_mss(mss);
    tcp_.schedule(*this);
}

}  // namespace weft::tcpip
