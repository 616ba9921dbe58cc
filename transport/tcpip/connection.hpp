// One TCP connection (RFC 9293 §3.3). What arrives in order goes straight to the user, so the receive
// window never closes.
#pragma once

#include <map>

#include "transport/tcpip/icmp.hpp"
#include "transport/tcpip/reassembly.hpp"
#include "transport/tcpip/sender.hpp"
#include "transport/transport.hpp"

namespace weft::tcpip {

class Tcp;
class Connection;

using Alarms = std::multimap<Instant, Connection*>;

struct ConnectionId {
    std::uint16_t local_port = 0;
    Endpoint remote;

    auto operator<=>(const ConnectionId&) const = default;
};

class Connection : public std::enable_shared_from_this<Connection>, NonMovable {
public:
    // RFC 9293 §3.3.2. LISTEN belongs to `Tcp`.
    enum class State : std::uint8_t {
        syn_sent,
        syn_received,
        established,
        fin_wait_1,
        fin_wait_2,
        close_wait,
        closing,
        last_ack,
        time_wait,
        closed,
    };

    Connection(Tcp& tcp, const ConnectionId& id, const transport::StreamOptions& options, Instant now);

    // The user's calls, with the meanings of `transport::Stream`. None of them delivers an event.
    void set_events(transport::StreamEvents* events) { events_ = events; }
    void write(const FrameBatch& frames, Instant now);
    [[nodiscard]] bool busy() const { return busy_; }
    void shutdown(Instant now);
    void close(Instant now);
    void abort(Instant now);
    [[nodiscard]] std::size_t mss() const { return sender_ ? sender_->mss() : terms_.mss; }
    [[nodiscard]] const ConnectionId& id() const { return id_; }
    [[nodiscard]] State state() const { return state_; }
    [[nodiscard]] std::uint64_t retransmissions() const { return retransmissions_; }
    // Whether the peer still lacks data, or the news that we have closed.
    [[nodiscard]] bool owes_peer() const;
    [[nodiscard]] std::size_t unacknowledged() const {
        return sender_ && state_ != State::closed ? sender_->queue().size() : 0;
    }

private:
    friend class Tcp;

    // connection.cpp: opening, closing and timers.
    void open_actively(Instant now);
    void open_passively(const Segment& syn, Instant now);
    void agree_on_options(const Segment& syn);
    void establish(const Segment& segment, Instant now);
    void enter_time_wait(Instant now);
    void enter_closed();
    void fail(std::errc reason);
    void give_up(Instant now);
    [[nodiscard]] bool is_opening() const {
        return state_ == State::syn_sent || state_ == State::syn_received;
    }
    [[nodiscard]] Instant deadline() const;
    // Runs timers, sends what is due and reports `on_drained`.
    void advance(Instant now);
    void run_timers(Instant now);
    void keep_alive(Instant now);

    // connection_input.cpp
    void receive(Segment segment, Instant now);
    void receive(const Unreachable& report);
    void receive_in_syn_sent(const Segment& segment, Instant now);
    void receive_reset(const Segment& segment, Instant now);
    bool admit(const Segment& segment, Instant now);
    bool receive_ack(const Segment& segment, Seq ack, Instant now);
    void receive_data(const Segment& segment, Instant now);
    void deliver(ByteView bytes);
    void receive_fin(Instant now);
    [[nodiscard]] bool is_superseded_by(const Segment& segment) const;

    // connection_output.cpp
    void transmit(Instant now);
    void send(const Transmission& run, Sender& sender, Instant now);
    void send_syn(Instant now);
    void send_ack(Instant now);
    void send_challenge_ack(Instant now);
    void send_probe(Instant now);
    void send_reset(Instant now);
    void emit(TcpHeader header, Payload payload, Instant now, std::size_t segment_size = 0);
    [[nodiscard]] Seq send_next() const { return sender_ ? sender_->next() : terms_.first; }
    [[nodiscard]] Seq timestamp(Instant now) const;

    Tcp& tcp_;
    ConnectionId id_;
    std::uint8_t type_of_service_;
    transport::StreamEvents* events_ = nullptr;
    State state_ = State::syn_sent;
    bool half_open_ = false;  // A listener has yet to accept it.
    bool scheduled_ = false;
    bool busy_ = true;
    bool reset_owed_ = false;

    // Until the peer's SYN has come, these are our offer.
    Sender::Terms terms_;
    bool window_scaling_;
    bool timestamps_;
    unsigned receive_shift_ = 0;
    std::size_t receive_window_;

    RoundTrip opening_round_trip_;
    Instant syn_sent_at_;
    bool syn_repeated_ = false;
    // Buffers exist only while they are needed: not for a SYN, nor in TIME-WAIT.
    std::unique_ptr<Sender> sender_;
    std::unique_ptr<Reassembly> reassembly_;

    Seq receive_next_;  // RCV.NXT
    Seq last_ack_sent_;
    std::optional<Seq> peer_fin_;
    Seq timestamp_offset_;
    Seq recent_timestamp_;  // TS.Recent
    unsigned unacknowledged_segments_ = 0;
    unsigned quick_acks_ = 0;

    Instant ack_at_ = never;
    Instant end_at_ = never;  // It limits opening, closing and TIME-WAIT.
    Instant keep_alive_at_ = never;
    unsigned unanswered_probes_ = 0;
    Instant next_challenge_at_;

    // `Tcp` keeps the alarm. No timer expires before the alarm. A closed connection has none.
    Instant alarm_at_ = never;
    Alarms::iterator alarm_;
    Alarms::node_type spare_alarm_;  // It is kept so that only the first alarm allocates.
    std::uint64_t retransmissions_ = 0;
};

}  // namespace weft::tcpip
