// Keeps the tables of TCP connections and listeners, and runs each connection that has work.
#pragma once

#include "transport/tcpip/connection.hpp"

namespace weft::tcpip {

class Listener : public Interface {
public:
    // The listener gives the connection its events, or closes it.
    virtual void on_accepted(std::shared_ptr<Connection> connection) = 0;
};

class Tcp : NonMovable {
public:
    static constexpr std::size_t max_half_open = 1024;

    Tcp(const Config& config, Ipv4& ipv4, Counters& counters)
        : config_(config), ipv4_(ipv4), counters_(counters) {}

    void listen(std::uint16_t port, const transport::StreamOptions& options, Listener& listener);
    void stop_listening(std::uint16_t port, Instant now);
    Result<std::shared_ptr<Connection>> connect(const ConnectionId& id,
                                                const transport::StreamOptions& options,
                                                transport::StreamEvents& events, Instant now);
    // Whether any connection, even one in TIME-WAIT, has that local port.
    [[nodiscard]] bool uses_port(std::uint16_t port) const;
    // Returns a copy, so that the caller may close them.
    [[nodiscard]] std::vector<std::shared_ptr<Connection>> connections() const;
    // Returns the sum over all connections.
    [[nodiscard]] std::uint64_t unacknowledged() const;
    // Call this when the far end of the link is known to have gone.
    void reset_remote_connections();

    void receive(const Ipv4Packet& packet, Instant now);
    void receive(const Unreachable& report);
    void on_silent_neighbour(Ip neighbour);
    // Runs the connections that have input, a timer or a packet that found no buffer.
    void advance(Instant now);
    [[nodiscard]] bool has_scheduled() const { return !scheduled_.empty(); }
    // No timer expires before this.
    [[nodiscard]] Instant deadline() const { return alarms_.empty() ? never : alarms_.begin()->first; }

private:
    friend class Connection;
    struct Listening {
        transport::StreamOptions options;
        Listener* listener = nullptr;
    };

    [[nodiscard]] const Config& config() const { return config_; }
    Ipv4& ipv4() { return ipv4_; }
    Counters& counters() { return counters_; }
    void schedule(Connection& connection);
    void wake_by(Connection& connection, Instant deadline);
    void clear_alarm(Connection& connection);
    void hand_to_listener(Connection& connection);
    void end_half_open(Connection& connection);
    void refuse(Ip source, const Segment& segment, Instant now);

    [[nodiscard]] Connection* find(const ConnectionId& id) const;
    std::shared_ptr<Connection> add(const ConnectionId& id, const transport::StreamOptions& options,
                                    Instant now);
    void receive_without_connection(const ConnectionId& id, const Segment& segment, Instant now);
    void schedule_expired(Instant now);

    const Config& config_;
    Ipv4& ipv4_;
    Counters& counters_;
    std::map<ConnectionId, std::shared_ptr<Connection>> connections_;
    std::map<std::uint16_t, Listening> listeners_;
    std::size_t half_open_ = 0;
    std::vector<std::shared_ptr<Connection>> scheduled_;
    std::vector<std::shared_ptr<Connection>> running_;
    Alarms alarms_;
};

}  // namespace weft::tcpip
