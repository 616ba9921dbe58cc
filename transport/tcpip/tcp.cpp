// Finds the connection for a segment, and plays the states CLOSED and LISTEN.
#include "transport/tcpip/tcp.hpp"

namespace weft::tcpip {

using State = Connection::State;

void Tcp::listen(std::uint16_t port, const transport::StreamOptions& options, Listener& listener) {
    listeners_[port] = {options, &listener};
}

void Tcp::stop_listening(std::uint16_t port, Instant now) {
    if (listeners_.erase(port) == 0) return;
    for (auto entry = connections_.lower_bound({port, {}});
         entry != connections_.end() && entry->first.local_port == port; ++entry) {
        if (entry->second->half_open_) entry->second->abort(now);
    }
}

Result<std::shared_ptr<Connection>> Tcp::connect(const ConnectionId& id,
                                                 const transport::StreamOptions& options,
                                                 transport::StreamEvents& events, Instant now) {
    if (!ipv4_.next_hop(id.remote.ip)) return failure(std::errc::network_unreachable);
    if (Connection* earlier = find(id)) {
        // An earlier connection that has been closed, and has delivered everything, gives way.
        const State state = earlier->state();
        const bool closed =
            state != State::established && state != State::close_wait && !earlier->is_opening();
        if (!closed || (earlier->sender_ && !earlier->sender_->queue().empty())) {
            return failure(std::errc::address_not_available);
        }
        earlier->abort(now);
    }
    auto connection = add(id, options, now);
    if (!connection) return failure(std::errc::no_buffer_space);
    connection->set_events(&events);
    connection->open_actively(now);
    return connection;
}

bool Tcp::uses_port(std::uint16_t port) const {
    const auto entry = connections_.lower_bound({port, {}});
    return entry != connections_.end() && entry->first.local_port == port;
}

std::vector<std::shared_ptr<Connection>> Tcp::connections() const {
    std::vector<std::shared_ptr<Connection>> all;
    all.reserve(connections_.size());
    for (const auto& [id, connection] : connections_) all.push_back(connection);
    return all;
}

std::uint64_t Tcp::unacknowledged() const {
    std::uint64_t sum = 0;
    for (const auto& [id, connection] : connections_) sum += connection->unacknowledged();
    return sum;
}

void Tcp::reset_remote_connections() {
    for (const auto& connection : connections()) {
        if (connection->id().remote.ip == config_.address) continue;
        connection->reset_owed_ = false;
        connection->fail(std::errc::connection_reset);
    }
}

void Tcp::receive(const Ipv4Packet& packet, Instant now) {
    const auto segment = Segment::parse(packet.payload());
    if (!segment) return;
    const ConnectionId id{segment->destination_port, {packet.header.source, segment->source_port}};
    if (Connection* connection = find(id)) {
        if (!connection->is_superseded_by(*segment)) return connection->receive(*segment, now);
        connection->abort(now);
    }
    receive_without_connection(id, *segment, now);
}

// RFC 9293 §3.10.7.1 and §3.10.7.2.
void Tcp::receive_without_connection(const ConnectionId& id, const Segment& segment, Instant now) {
    const auto listening = listeners_.find(id.local_port);
    if (listening == listeners_.end() || segment.ack) return refuse(id.remote.ip, segment, now);
    if (segment.rst || !segment.syn || half_open_ == max_half_open) return;
    if (const auto connection = add(id, listening->second.options, now)) {
        ++half_open_;
        connection->half_open_ = true;
        connection->open_passively(segment, now);
    }
}

// RFC 9293 §3.5.2: the reset takes its numbers from the segment, so that the sender believes it.
void Tcp::refuse(Ip source, const Segment& segment, Instant now) {
    if (segment.rst) return;
    TcpHeader reset{.source_port = segment.destination_port,
                    .destination_port = segment.source_port,
                    .seq = segment.ack.value_or(Seq{}),
                    .rst = true};
    if (!segment.ack) reset.ack = segment.seq + segment.length();
    std::array<std::byte, TcpHeader::max_size> bytes;
    const std::size_t size = reset.emit(bytes);
    ipv4_.send({.destination = source, .protocol = Ipv4Header::tcp}, ByteView{bytes}.first(size), {}, now);
}

void Tcp::receive(const Unreachable& report) {
    if (Connection* connection = find({report.local_port, report.remote})) connection->receive(report);
}

void Tcp::on_silent_neighbour(Ip neighbour) {
    for (const auto& connection : connections()) {
        if (connection->state() == State::syn_sent &&
            ipv4_.next_hop(connection->id().remote.ip) == neighbour) {
            connection->fail(std::errc::host_unreachable);
        }
    }
}

void Tcp::advance(Instant now) {
    schedule_expired(now);
    running_.swap(scheduled_);
    for (const auto& connection : running_) {
        connection->scheduled_ = false;
        connection->advance(now);
        if (connection->state() != State::closed || connection->reset_owed_) continue;
        const auto entry = connections_.find(connection->id());
        if (entry != connections_.end() && entry->second == connection) connections_.erase(entry);
    }
    running_.clear();
}

// Timers move with every segment and seldom expire, so an alarm is only ever brought forward, and may ring
// early.
void Tcp::wake_by(Connection& connection, Instant deadline) {
    if (deadline >= connection.alarm_at_) return;
    clear_alarm(connection);
    connection.alarm_at_ = deadline;
    if (connection.spare_alarm_) {
        connection.spare_alarm_.key() = deadline;
        connection.alarm_ = alarms_.insert(std::move(connection.spare_alarm_));
    } else {
        connection.alarm_ = alarms_.emplace(deadline, &connection);
    }
}

void Tcp::clear_alarm(Connection& connection) {
    if (std::exchange(connection.alarm_at_, never) != never)
        connection.spare_alarm_ = alarms_.extract(connection.alarm_);
}

void Tcp::schedule_expired(Instant now) {
    while (!alarms_.empty() && alarms_.begin()->first <= now) {
        Connection& connection = *alarms_.begin()->second;
        clear_alarm(connection);
        schedule(connection);
    }
}

void Tcp::schedule(Connection& connection) {
    if (!std::exchange(connection.scheduled_, true)) scheduled_.push_back(connection.shared_from_this());
}

void Tcp::hand_to_listener(Connection& connection) {
    end_half_open(connection);
    listeners_.at(connection.id().local_port).listener->on_accepted(connection.shared_from_this());
}

void Tcp::end_half_open(Connection& connection) {
    if (std::exchange(connection.half_open_, false)) --half_open_;
}

Connection* Tcp::find(const ConnectionId& id) const {
    const auto entry = connections_.find(id);
    return entry == connections_.end() || entry->second->state() == State::closed ? nullptr
                                                                                  : entry->second.get();
}

std::shared_ptr<Connection> Tcp::add(const ConnectionId& id, const transport::StreamOptions& options,
                                     Instant now) {
    if (const auto earlier = connections_.find(id); earlier != connections_.end()) {
        earlier->second->reset_owed_ = false;
        connections_.erase(earlier);
    }
    if (connections_.size() >= config_.max_connections) {
        const auto waiting = std::ranges::find_if(
            connections_, [](const auto& entry) { return entry.second->state() == State::time_wait; });
        if (waiting == connections_.end()) return nullptr;
        waiting->second->abort(now);
        connections_.erase(waiting);
    }
    return connections_[id] = std::make_shared<Connection>(*this, id, options, now);
}

}  // namespace weft::tcpip
