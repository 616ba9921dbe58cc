// A connection's life: opening, the user's calls, timers and closing.
#include "transport/tcpip/connection.hpp"

#include "transport/tcpip/secrets.hpp"
#include "transport/tcpip/tcp.hpp"

namespace weft::tcpip {
namespace {

constexpr std::size_t default_mss = 536;  // RFC 9293 §3.7.1
constexpr std::size_t min_mss = 64;       // This holds whatever the peer says.
constexpr std::size_t max_unscaled_window = 0xffff;
constexpr unsigned max_window_shift = 14;                        // RFC 7323 §2.3
constexpr Duration time_wait_length = std::chrono::seconds{60};  // Linux waits as long.

// `Config::timeout` is cut into tenths. Three pass in silence, and each of the rest has a keep-alive probe.
constexpr unsigned keep_alive_probes = 7;

}  // namespace

Connection::Connection(Tcp& tcp, const ConnectionId& id, const transport::StreamOptions& options, Instant now)
    : tcp_(tcp),
      id_(id),
      type_of_service_(options.type_of_service & 0xfc),  // The two low bits are ECN's, which we do not use.
      terms_{.first = initial_sequence(tcp.config(), id.local_port, id.remote, now) + 1,
             .mss = tcp.config().mtu - Ipv4Header::size - TcpHeader::min_size,
             .buffer = tcp.config().window,
             .sack = tcp.config().sack,
             .segment_per_frame = options.segment_per_frame},
      window_scaling_(tcp.config().window_scaling),
      timestamps_(tcp.config().timestamps),
      receive_window_(tcp.config().window),
      opening_round_trip_(tcp.config().timeout / 10),
      syn_sent_at_(now),
      timestamp_offset_(timestamp_offset(tcp.config(), id.remote.ip)),
      end_at_(now + tcp.config().timeout) {
    while (receive_window_ >> receive_shift_ > max_unscaled_window) ++receive_shift_;
    receive_window_ = receive_window_ >> receive_shift_ << receive_shift_;
}

void Connection::open_actively(Instant now) {
    send_syn(now);
    tcp_.wake_by(*this, deadline());
}

void Connection::open_passively(const Segment& syn, Instant now) {
    state_ = State::syn_received;
    agree_on_options(syn);
    open_actively(now);
}

void Connection::agree_on_options(const Segment& syn) {
    receive_next_ = syn.seq + 1;
    terms_.sack = terms_.sack && syn.sack_permitted;
    terms_.mss = std::min(terms_.mss, std::max<std::size_t>(syn.mss.value_or(default_mss), min_mss));

    timestamps_ = timestamps_ && syn.timestamps;
    if (timestamps_ && syn.timestamps) {
        recent_timestamp_ = syn.timestamps->value;
        terms_.mss -= Timestamps::size;  // RFC 9293 §3.7.1: options come out of the MSS.
    }

    // RFC 7323 §2.2: both sides scale, or neither does.
    window_scaling_ = window_scaling_ && syn.window_shift;
    if (window_scaling_) {
        terms_.window_shift = std::min<unsigned>(syn.window_shift.value_or(0), max_window_shift);
    } else {
        receive_shift_ = 0;
        receive_window_ = std::min(receive_window_, max_unscaled_window);
    }
}

void Connection::establish(const Segment& segment, Instant now) {
    if (!syn_repeated_) opening_round_trip_.sample(now - syn_sent_at_);
    sender_ = std::make_unique<Sender>(terms_, opening_round_trip_, segment, now);
    state_ = State::established;
    busy_ = false;
    end_at_ = never;
    keep_alive_at_ = now + tcp_.config().timeout * 3 / 10;
    if (half_open_) {
        tcp_.hand_to_listener(*this);
    } else if (events_ != nullptr) {
        events_->on_connected();
    }
}

void Connection::write(const FrameBatch& frames, Instant now) {
    if (busy_) return;
    sender_->write(frames);
    busy_ = !sender_->queue().has_room_for_batch();
    transmit(now);
    // Sending alone may make room, but only `advance` may say so.
    if (busy_) tcp_.schedule(*this);
}

// With nobody left to read, what still arrives is acknowledged and dropped.
void Connection::close(Instant now) {
    events_ = nullptr;
    is_opening() ? abort(now) : shutdown(now);
}

// RFC 9293 §3.10.4
void Connection::shutdown(Instant now) {
    if (state_ != State::established && state_ != State::close_wait) return;
    state_ = state_ == State::established ? State::fin_wait_1 : State::last_ack;
    busy_ = true;
    end_at_ = now + tcp_.config().timeout;
    sender_->close();
    transmit(now);
}

// RFC 9293 §3.10.5, except that a peer which has closed is told too: it may still await our data.
void Connection::abort(Instant now) {
    events_ = nullptr;
    if (state_ == State::closed) return;
    reset_owed_ = state_ != State::syn_sent && state_ != State::time_wait;
    terms_.first = send_next();
    enter_closed();
    transmit(now);
}

bool Connection::owes_peer() const {
    if (state_ == State::closed || !sender_) return reset_owed_;
    return !sender_->queue().empty() || state_ == State::fin_wait_1;
}

void Connection::enter_time_wait(Instant now) {
    state_ = State::time_wait;
    end_at_ = now + time_wait_length;
    keep_alive_at_ = never;
}

void Connection::enter_closed() {
    tcp_.end_half_open(*this);
    tcp_.clear_alarm(*this);
    state_ = State::closed;
    busy_ = true;
    tcp_.schedule(*this);
}

void Connection::fail(std::errc reason) {
    enter_closed();
    if (auto* events = std::exchange(events_, nullptr)) events->on_closed(reason);
}

void Connection::give_up(Instant now) {
    tcp_.counters().lost_bytes += unacknowledged();
    auto* events = events_;
    abort(now);
    if (events != nullptr) events->on_closed(std::errc::timed_out);
}

Instant Connection::deadline() const {
    if (state_ == State::closed) return never;
    if (is_opening()) return std::min(end_at_, syn_sent_at_ + opening_round_trip_.timeout());
    return std::min({end_at_, ack_at_, keep_alive_at_, sender_ ? sender_->deadline() : never});
}

void Connection::advance(Instant now) {
    if (now >= deadline()) run_timers(now);
    transmit(now);
    if (state_ == State::time_wait || state_ == State::closed) {
        terms_.first = send_next();
        sender_.reset();
        reassembly_.reset();
    } else if (busy_ && events_ != nullptr && state_ == State::established &&
               sender_->queue().has_room_for_batch()) {
        busy_ = false;
        events_->on_drained();
    }
}

void Connection::run_timers(Instant now) {
    if (now >= end_at_) return give_up(now);
    if (is_opening()) {
        opening_round_trip_.back_off();
        syn_repeated_ = true;
        syn_sent_at_ = now;
        return send_syn(now);
    }
    if (!sender_) return;
    switch (sender_->advance(now)) {
        case Sender::Expiry::none: break;
        case Sender::Expiry::window_probe: send_probe(now); break;
        case Sender::Expiry::timeout:
            ++tcp_.counters().timeouts;
            if (sender_->is_stalled(tcp_.config().timeout, now)) return give_up(now);
    }
    if (now >= keep_alive_at_) keep_alive(now);
}

// RFC 9293 §3.8.4. Probes are counted, not timed, so that a pause of our own is not held against the peer.
void Connection::keep_alive(Instant now) {
    if (unanswered_probes_++ == keep_alive_probes) return give_up(now);
    keep_alive_at_ = now + tcp_.config().timeout / 10;
    send_probe(now);
}

}  // namespace weft::tcpip
