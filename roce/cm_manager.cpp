#include "roce/cm_manager.hpp"

#include <algorithm>

#include "core/network/vendor.hpp"
#include "roce/attributes.hpp"

namespace weft::roce::cm {
namespace {

using namespace std::chrono_literals;

// As Linux does, we tell the peer to expect answers within 4 s, or 69 s after a `wait`.
constexpr std::uint32_t response_timeout = 20;
constexpr std::uint32_t service_timeout = 24;
constexpr std::uint32_t max_retries = 15;
constexpr std::uint32_t longest_service_timeout = 26;

constexpr Duration first_interval = 200ms;
// Linux takes a lookup that crosses its reply for a new one, so lookups are repeated less eagerly.
constexpr Duration first_lookup_interval = 1s;
constexpr Duration longest_interval = 2s;
constexpr Duration disconnect_timeout = 3s;  // The peer has often just exited.
constexpr Duration time_to_listen_again = 1s;
constexpr Duration quiet_time = 2s;
// A closed exchange is kept to answer repeats, but a flood of them must not fill our memory.
constexpr Duration memory_time = 70s;
constexpr std::size_t max_released = 4096;

Message rejection(bool of_lookup, Reason reason, Subject subject) {
    if (!of_lookup) {
        return {.type = Type::reject,
                .subject = static_cast<std::uint32_t>(subject),
                .reason = static_cast<std::uint32_t>(reason)};
    }
    const auto status =
        reason == Reason::invalid_service_id ? LookupStatus::unsupported : LookupStatus::rejected;
    return {.type = Type::lookup_reply, .reason = static_cast<std::uint32_t>(status)};
}

Mad answer_to(const Message& message, Message answer) {
    answer.transaction = message.transaction;
    answer.local_id = message.remote_id;
    answer.remote_id = message.local_id;
    answer.service_id = message.service_id;
    return answer.emit();
}

}  // namespace

Id Manager::new_id() {
    for (;;) {
        const Id id{std::uint32_t{config_.id_prefix} << 24 | (++counter_ & mask_24)};
        if (id != Id{0} && !exchanges_.contains(id)) return id;
    }
}

Manager::Exchange* Manager::find(Id id, std::optional<State> state) {
    const auto entry = exchanges_.find(id);
    return entry == exchanges_.end() || (state && entry->second.state != state) ? nullptr : &entry->second;
}

Id Manager::connect(const Path& path, Message message, Observer& observer, Instant now) {
    const Id id = new_id();
    Exchange& exchange = exchanges_[id] = {.id = id,
                                           .is_lookup = message.type == Type::lookup_request,
                                           .observer = &observer,
                                           .path = path,
                                           .transaction = static_cast<std::uint64_t>(id),
                                           .service_id = message.service_id,
                                           .begun = now,
                                           .local_qp = message.qp_number & mask_24};
    constexpr std::uint32_t permissive_lid = 0xffff;  // RoCE has no LIDs.
    message.guid = config_.guid;
    message.pkey = default_pkey;
    message.local_response_timeout = message.remote_response_timeout = response_timeout;
    message.max_cm_retries = max_retries;
    message.local_lid = message.remote_lid = permissive_lid;
    message.local_gid = path.source;
    message.remote_gid = path.destination;
    message.traffic_class = path.traffic_class;
    message.hop_limit = path.hop_limit;
    send_until_answered(exchange, State::request_sent, message, now);
    return id;
}

bool Manager::accept(Id id, Message answer, Instant now) {
    Exchange* exchange = find(id, State::request_received);
    if (exchange == nullptr) return false;
    exchange->local_qp = answer.qp_number & mask_24;
    answer.guid = config_.guid;
    answer.type = exchange->is_lookup ? Type::lookup_reply : Type::reply;
    if (exchange->is_lookup) {
        send(*exchange, answer);
        close(*exchange, now);
    } else {
        send_until_answered(*exchange, State::reply_sent, answer, now);
    }
    return true;
}

bool Manager::confirm(Id id) {
    Exchange* exchange = find(id, State::reply_received);
    if (exchange == nullptr) return false;
    exchange->state = State::established;
    send(*exchange, {.type = Type::ready});
    return true;
}

bool Manager::establish_early(Id id) {
    Exchange* exchange = find(id, State::reply_sent);
    if (exchange != nullptr) establish(*exchange);
    return exchange != nullptr;
}

bool Manager::reject(Id id, ByteView private_data, Instant now, Reason reason) {
    Exchange* exchange = find(id);
    if (exchange == nullptr || exchange->state == State::request_sent ||
        exchange->state >= State::established) {
        return false;
    }
    send_reject(*exchange, reason, private_data, now);
    return true;
}

bool Manager::disconnect(Id id, Instant now) {
    Exchange* exchange = find(id);
    if (exchange == nullptr || exchange->is_lookup || exchange->state < State::reply_sent) return false;
    if (exchange->state > State::established) return true;
    // Data can overtake a lost `ready`, so a program may be done before the exchange is.
    if (exchange->state == State::reply_sent) establish(*exchange);
    exchange->transaction = std::uint64_t{1} << 32 | static_cast<std::uint64_t>(id);
    send_until_answered(*exchange, State::disconnect_sent,
                        {.type = Type::disconnect_request, .qp_number = exchange->remote_qp}, now);
    return true;
}

bool Manager::lose_peer(Id id, Instant now) {
    Exchange* exchange = find(id);
    if (!disconnect(id, now) || exchange->state != State::disconnect_sent) return false;
    finish_disconnect(*exchange, now);
    return true;
}

Peer Manager::peer_of(Id id) const {
    const Exchange& exchange = exchanges_.at(id);
    return {exchange.path, exchange.remote_id, exchange.remote_qp, exchange.remote_guid};
}

bool Manager::release(Id id, Instant now) {
    Exchange* exchange = find(id);
    if (exchange == nullptr || std::exchange(exchange->is_released, true)) return false;
    exchange->observer = nullptr;
    if (exchange->state == State::request_sent && !exchange->is_lookup) {
        send_reject(*exchange, Reason::timeout, {}, now);
    } else if (!disconnect(id, now) && !reject(id, {}, now)) {
        close(*exchange, now);
    }
    if (exchange->state == State::closed) close(*exchange, now);
    released_.push_back(id);
    if (released_.size() > max_released) {
        const Exchange* oldest = find(released_.front());
        if (oldest != nullptr && oldest->is_released) erase(oldest->id);
        released_.pop_front();
    }
    return true;
}

void Manager::release_all(Instant now) {
    for (auto entry = exchanges_.begin(); entry != exchanges_.end();) {
        const Id id = entry->first;
        release(id, now);
        entry = exchanges_.upper_bound(id);
    }
}

void Manager::on_message(const Path& arrival, const Message& message, Instant now) {
    const Path path = arrival.reversed();
    if (message.type == Type::request || message.type == Type::lookup_request) {
        on_request(message, path, now);
    } else if (Exchange* exchange = find_for(message, path)) {
        if (exchange->state == State::request_sent) exchange->path.destination.port = path.destination.port;
        advance(*exchange, message, now);
    } else {
        on_stray(message, path);
    }
}

// Only the peer of an exchange has a say in it.
Manager::Exchange* Manager::find_for(const Message& message, const Path& path) {
    Id id{message.remote_id};
    // A peer that gives up before our answer has never learnt our ID.
    if (message.type == Type::reject && id == Id{0}) {
        const auto known = by_peer_.find({path.destination.mapped().ip, message.local_id});
        if (known != by_peer_.end()) id = known->second;
    }
    Exchange* exchange = find(id);
    if (exchange == nullptr || !exchange->path.destination.same_host(path.destination)) return nullptr;
    if (exchange->is_lookup != (message.type == Type::lookup_reply)) return nullptr;
    return exchange->state == State::request_sent || exchange->remote_id == message.local_id ? exchange
                                                                                             : nullptr;
}

void Manager::on_request(const Message& message, const Path& path, Instant now) {
    const PeerKey peer{path.destination.mapped().ip, message.local_id};
    if (const auto known = by_peer_.find(peer); known != by_peer_.end()) {
        return on_repeated_request(exchanges_.at(known->second), message);
    }
    const bool is_lookup = message.type == Type::lookup_request;
    if (!is_lookup && reject_if_stale(message, path, now)) return;
    const Id id = new_id();
    Owner::Admission admission;
    if (!is_lookup &&
        !(message.local_gid.same_host(path.destination) && message.remote_gid.same_host(path.source))) {
        admission.refusal = Reason::invalid_gid;
    } else if (!is_lookup && (message.path_mtu < IBV_MTU_256 || message.path_mtu > IBV_MTU_4096)) {
        admission.refusal = Reason::invalid_mtu;
    } else {
        admission = owner_.on_request(id, message, path);
    }
    if (admission.refusal) {
        owner_.transmit(path, answer_to(message, rejection(is_lookup, *admission.refusal, Subject::request)));
    }
    if (admission.observer == nullptr) return;
    by_peer_[peer] = id;
    Exchange& exchange = exchanges_[id] = {.id = id,
                                           .state = State::request_received,
                                           .is_passive = true,
                                           .is_lookup = is_lookup,
                                           .observer = admission.observer,
                                           .path = path,
                                           .transaction = message.transaction,
                                           .service_id = message.service_id};
    record_peer(exchange, message);
}

// weft's processes share a GUID, and one that follows a killed one has the same QP numbers. A kernel would
// have disconnected in between, so each process counts as a device.
Manager::QpKey Manager::key_of(const Path& path, std::uint64_t guid, std::uint32_t qp_number) {
    return {path.destination.mapped().ip, is_weft(guid) ? path.destination.port : 0, guid, qp_number};
}

// `message` is a request or a reply. The QP number 0 names no QP.
void Manager::record_peer(Exchange& exchange, const Message& message) {
    exchange.remote_id = message.local_id;
    exchange.remote_qp = message.qp_number;
    exchange.remote_guid = message.guid;
    if (message.qp_number != 0)
        by_peer_qp_[key_of(exchange.path, message.guid, message.qp_number)] = exchange.id;
}

void Manager::forget_peer_qp(const Exchange& exchange) {
    const auto entry = by_peer_qp_.find(key_of(exchange.path, exchange.remote_guid, exchange.remote_qp));
    if (entry != by_peer_qp_.end() && entry->second == exchange.id) by_peer_qp_.erase(entry);
}

// A peer that offers a QP which we are still connected to has forgotten that connection, as after a reboot.
// ib_cm ends the old one and rejects the new one, so that a second try succeeds.
bool Manager::reject_if_stale(const Message& message, const Path& path, Instant now) {
    const auto known = by_peer_qp_.find(key_of(path, message.guid, message.qp_number));
    if (known == by_peer_qp_.end()) return false;
    const Subject subject = message.type == Type::request ? Subject::request : Subject::reply;
    owner_.transmit(path, answer_to(message, rejection(false, Reason::stale_connection, subject)));
    if (find(known->second, State::established) != nullptr) disconnect(known->second, now);
    return true;
}

void Manager::on_repeated_request(Exchange& exchange, const Message& message) {
    if (exchange.state == State::request_received) {
        if (!exchange.is_lookup) send_wait(exchange, Subject::request);
    } else if (exchange.state == State::reply_sent || exchange.last_type == Type::reject ||
               exchange.is_lookup) {
        owner_.transmit(exchange.path, exchange.last_sent);
    } else if (exchange.state >= State::quieting) {
        owner_.transmit(exchange.path,
                        answer_to(message, rejection(false, Reason::stale_connection, Subject::request)));
    }
}

void Manager::advance(Exchange& exchange, const Message& message, Instant now) {
    const State state = exchange.state;
    switch (message.type) {
        case Type::reply: return on_reply(exchange, message, now);
        case Type::reject: return on_reject(exchange, message, now);
        case Type::disconnect_request: return on_disconnect_request(exchange, message, now);
        case Type::ready:
            if (state == State::reply_sent) establish(exchange);
            return;
        case Type::disconnect_reply:
            if (state == State::disconnect_sent) finish_disconnect(exchange, now);
            return;
        case Type::lookup_reply:
            if (state != State::request_sent) return;
            exchange.observer->on_answer(message);
            return close(exchange, now);
        case Type::wait:
            // The deadline is extended only once, or a peer could keep us waiting for ever.
            if ((state == State::request_sent || state == State::reply_sent) &&
                !std::exchange(exchange.was_delayed, true)) {
                exchange.give_up += time_of(std::min(message.service_timeout, longest_service_timeout));
            }
            return;
        default: return;
    }
}

void Manager::on_reply(Exchange& exchange, const Message& message, Instant now) {
    if (exchange.is_passive) return;
    if (exchange.state == State::request_sent) {
        if (reject_if_stale(message, exchange.path, now)) return;
        exchange.state = State::reply_received;
        record_peer(exchange, message);
        schedule(exchange, never);
        exchange.observer->on_answer(message);
    } else if (exchange.state == State::reply_received) {
        send_wait(exchange, Subject::reply);
    } else if (exchange.last_type == Type::ready || exchange.last_type == Type::reject) {
        owner_.transmit(exchange.path, exchange.last_sent);
    }
}

// Some programs race their server's rdma_listen, as qperf does. A server that we are still connected to may
// be between two listeners, as perftest's is, and gets longer. Returns whether the request will be repeated.
bool Manager::redial(Exchange& exchange, Instant now) {
    const bool is_connected = std::ranges::any_of(exchanges_, [&](const auto& entry) {
        const Exchange& other = entry.second;
        return other.state == State::established && !other.is_passive &&
               other.service_id == exchange.service_id &&
               other.path.destination.same_host(exchange.path.destination);
    });
    const Duration patience = is_connected ? std::max(config_.redial, time_to_listen_again) : config_.redial;
    const Instant end = exchange.begun + patience;
    if (now >= end) return false;
    exchange.give_up = now + config_.patience;  // The peer has not been silent.
    exchange.interval = first_interval;
    schedule(exchange, std::min(end, now + std::clamp<Duration>(now - exchange.begun, 1ms, 100ms)));
    return true;
}

void Manager::on_reject(Exchange& exchange, const Message& message, Instant now) {
    if (exchange.state > State::disconnect_sent) return;
    const bool found_nobody = static_cast<Reason>(message.reason) == Reason::invalid_service_id;
    if (found_nobody && exchange.state == State::request_sent && redial(exchange, now)) return;
    // The peer gave up on a `ready` that never reached it.
    if (exchange.state >= State::established) return finish_disconnect(exchange, now);
    exchange.observer->on_answer(message);
    close(exchange, now);
}

void Manager::on_disconnect_request(Exchange& exchange, const Message& message, Instant now) {
    if (exchange.state == State::request_sent || exchange.state == State::request_received) return;
    if (message.qp_number != exchange.local_qp) return;  // As ib_cm does, we do not even answer.
    owner_.transmit(exchange.path, answer_to(message, {.type = Type::disconnect_reply}));
    if (exchange.state == State::reply_sent) establish(exchange);
    if (exchange.state <= State::disconnect_sent) finish_disconnect(exchange, now);
}

void Manager::on_stray(const Message& message, const Path& path) {
    if (message.type == Type::disconnect_request) {
        owner_.transmit(path, answer_to(message, {.type = Type::disconnect_reply}));
    } else if (message.type == Type::reply) {
        owner_.transmit(
            path, answer_to(message, rejection(false, Reason::invalid_communication_id, Subject::reply)));
    }
}

void Manager::on_timer(Instant now) {
    while (deadline() <= now) on_due(exchanges_.at(timers_.begin()->second), now);
}

void Manager::on_due(Exchange& exchange, Instant now) {
    if (exchange.state == State::closed) return erase(exchange.id);
    if (exchange.state == State::quieting) {
        if (exchange.observer != nullptr) exchange.observer->on_quiet();
        return close(exchange, now);
    }
    if (now < exchange.give_up) {
        owner_.transmit(exchange.path, exchange.last_sent);
        exchange.interval = std::min(2 * exchange.interval, longest_interval);
        return schedule(exchange, std::min(now + exchange.interval, exchange.give_up));
    }
    if (exchange.state == State::disconnect_sent) return finish_disconnect(exchange, now);
    exchange.observer->on_no_answer();
    if (exchange.is_lookup) return close(exchange, now);
    send_reject(exchange, Reason::timeout, {}, now);
}

void Manager::send(Exchange& exchange, Message message) {
    message.transaction = exchange.transaction;
    message.service_id = exchange.service_id;
    message.local_id = static_cast<std::uint32_t>(exchange.id);
    message.remote_id = exchange.remote_id;
    exchange.last_type = message.type;
    exchange.last_sent = message.emit();
    owner_.transmit(exchange.path, exchange.last_sent);
}

void Manager::send_until_answered(Exchange& exchange, State state, const Message& message, Instant now) {
    exchange.state = state;
    exchange.interval = exchange.is_lookup ? first_lookup_interval : first_interval;
    exchange.give_up = now + (state == State::disconnect_sent ? disconnect_timeout : config_.patience);
    schedule(exchange, std::min(now + exchange.interval, exchange.give_up));
    send(exchange, message);
}

void Manager::send_reject(Exchange& exchange, Reason reason, ByteView private_data, Instant now) {
    const Subject subject = exchange.state == State::request_received ? Subject::request
                            : exchange.state == State::reply_received ? Subject::reply
                                                                      : Subject::other;
    Message message = rejection(exchange.is_lookup, reason, subject);
    if (reason == Reason::timeout) {
        message.guid = config_.guid;
        message.info_length = sizeof message.guid;
    }
    copy_bytes(message.private_storage, private_data);
    send(exchange, message);
    close(exchange, now);
}

void Manager::send_wait(const Exchange& exchange, Subject subject) {
    owner_.transmit(exchange.path, Message{.type = Type::wait,
                                           .transaction = exchange.transaction,
                                           .local_id = static_cast<std::uint32_t>(exchange.id),
                                           .remote_id = exchange.remote_id,
                                           .subject = static_cast<std::uint32_t>(subject),
                                           .service_timeout = service_timeout}
                                       .emit());
}

void Manager::establish(Exchange& exchange) {
    exchange.state = State::established;
    schedule(exchange, never);
    if (exchange.observer != nullptr) exchange.observer->on_established();
}

void Manager::finish_disconnect(Exchange& exchange, Instant now) {
    exchange.state = State::quieting;
    forget_peer_qp(exchange);
    schedule(exchange, now + quiet_time);
    if (exchange.observer != nullptr) exchange.observer->on_disconnected();
}

// An exchange keeps its ID for as long as its observer may use it.
void Manager::close(Exchange& exchange, Instant now) {
    exchange.state = State::closed;
    forget_peer_qp(exchange);
    schedule(exchange, exchange.is_released ? now + memory_time : never);
}

void Manager::schedule(Exchange& exchange, Instant when) {
    timers_.erase({exchange.next_step, exchange.id});
    exchange.next_step = when;
    if (when != never) timers_.emplace(when, exchange.id);
}

void Manager::erase(Id id) {
    Exchange& exchange = exchanges_.at(id);
    schedule(exchange, never);
    forget_peer_qp(exchange);
    if (exchange.is_passive) by_peer_.erase({exchange.path.destination.mapped().ip, exchange.remote_id});
    exchanges_.erase(id);
}

}  // namespace weft::roce::cm
