// The connection manager's exchanges, over a network that loses and repeats messages.
//
//     active                                    passive
//     request            ------------------>
//                        <------------------    reply, or reject
//     ready, or reject   ------------------>
//     disconnect_request <----------------->    disconnect_reply       (either side begins)
//
//     lookup_request     ------------------>                           (for UD)
//                        <------------------    lookup_reply
//
// Whoever awaits an answer repeats its message. Whoever gets a message twice repeats its answer.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <tuple>

#include "core/base/interface.hpp"
#include "core/base/time.hpp"
#include "core/network/path.hpp"
#include "roce/cm_message.hpp"

namespace weft::roce::cm {

// A communication ID: our name for one exchange, and the connection that comes of it.
enum class Id : std::uint32_t {};

// None of these may call back into the manager.
class Observer : public Interface {
public:
    // The message is a reply, which awaits `confirm` or `reject`; a lookup's reply; or a reject.
    virtual void on_answer(const Message& message) = 0;
    virtual void on_established() = 0;  // Only the passive side gets this.
    virtual void on_no_answer() = 0;
    virtual void on_disconnected() = 0;
    // This follows `on_disconnected`, once no packet of the connection can still be under way.
    virtual void on_quiet() = 0;
};

class Owner : public Interface {
public:
    struct Admission {
        Observer* observer = nullptr;  // It observes the new exchange, which awaits `accept` or `reject`.
        // Without an observer, this says why the request is rejected. With neither, it is ignored.
        std::optional<Reason> refusal;
    };

    // The message is a request or a lookup. `path` leads back to its sender.
    virtual Admission on_request(Id id, const Message& message, const Path& path) = 0;
    virtual void transmit(const Path& path, const Mad& mad) = 0;
};

struct Peer {
    Path path;  // The path leads to the peer. Its destination port is the one that the peer sends from.
    std::uint32_t id = 0;
    std::uint32_t qp_number = 0;
    std::uint64_t guid = 0;
};

class Manager : NonMovable {
public:
    struct Config {
        std::uint64_t guid = 0;
        std::uint8_t id_prefix = 0;  // The top byte of every ID, by which the host finds this process.
        std::uint32_t seed = 0;
        Duration patience{};  // A request or a reply waits this long for its answer.
        Duration redial{};    // A request that finds no listener is repeated for this long.
    };

    Manager(const Config& config, Owner& owner) : config_(config), owner_(owner), counter_(config.seed) {}

    // The manager fills in the IDs, the GUID and its own timing. `message` is a request or a lookup.
    Id connect(const Path& path, Message message, Observer& observer, Instant now);
    // Each of these returns whether the exchange was in a state for it.
    bool accept(Id id, Message answer, Instant now);
    bool confirm(Id id);
    // The peer's data has overtaken its `ready`, which need not be awaited any more.
    bool establish_early(Id id);
    bool reject(Id id, ByteView private_data, Instant now, Reason reason = Reason::consumer);
    bool disconnect(Id id, Instant now);
    // Disconnects without waiting for an answer.
    bool lose_peer(Id id, Instant now);
    // The observer is going away. Whatever is under way is rejected or disconnected.
    bool release(Id id, Instant now);
    void release_all(Instant now);

    void on_message(const Path& arrival, const Message& message, Instant now);
    [[nodiscard]] Instant deadline() const { return timers_.empty() ? never : timers_.begin()->first; }
    void on_timer(Instant now);

    [[nodiscard]] Peer peer_of(Id id) const;
    [[nodiscard]] std::size_t exchange_count() const { return exchanges_.size(); }

private:
    enum class State : std::uint8_t {
        request_sent,
        reply_received,
        request_received,
        reply_sent,
        established,
        disconnect_sent,
        quieting,
        closed,
    };

    // The peer's address and its ID, by which a repeated request is known.
    using PeerKey = std::pair<std::array<std::byte, 16>, std::uint32_t>;

    // A peer's QP: its address, its port if it is weft's, its device's GUID and its number.
    using QpKey = std::tuple<std::array<std::byte, 16>, std::uint16_t, std::uint64_t, std::uint32_t>;

    struct Exchange {
        Id id{};
        State state = State::closed;
        bool is_passive = false;
        bool is_lookup = false;
        bool is_released = false;
        bool was_delayed = false;
        Observer* observer = nullptr;
        Path path;
        std::uint64_t transaction = 0;
        std::uint64_t service_id = 0;
        Instant begun;
        std::uint32_t remote_id = 0;
        std::uint32_t local_qp = 0;
        std::uint32_t remote_qp = 0;
        std::uint64_t remote_guid = 0;
        Type last_type = Type::wait;
        Mad last_sent{};
        Instant next_step = never;
        Instant give_up = never;
        Duration interval{};
    };

    Id new_id();
    Exchange* find(Id id, std::optional<State> state = std::nullopt);
    Exchange* find_for(const Message& message, const Path& path);
    void on_request(const Message& message, const Path& path, Instant now);
    void on_repeated_request(Exchange& exchange, const Message& message);
    static QpKey key_of(const Path& path, std::uint64_t guid, std::uint32_t qp_number);
    void record_peer(Exchange& exchange, const Message& message);
    void forget_peer_qp(const Exchange& exchange);
    bool reject_if_stale(const Message& message, const Path& path, Instant now);
    void advance(Exchange& exchange, const Message& message, Instant now);
    void on_reply(Exchange& exchange, const Message& message, Instant now);
    bool redial(Exchange& exchange, Instant now);
    void on_reject(Exchange& exchange, const Message& message, Instant now);
    void on_disconnect_request(Exchange& exchange, const Message& message, Instant now);
    void on_stray(const Message& message, const Path& path);
    void on_due(Exchange& exchange, Instant now);

    void send(Exchange& exchange, Message message);
    void send_until_answered(Exchange& exchange, State state, const Message& message, Instant now);
    void send_reject(Exchange& exchange, Reason reason, ByteView private_data, Instant now);
    void send_wait(const Exchange& exchange, Subject subject);
    void establish(Exchange& exchange);
    void finish_disconnect(Exchange& exchange, Instant now);
    void close(Exchange& exchange, Instant now);
    void schedule(Exchange& exchange, Instant when);
    void erase(Id id);

    Config config_;
    Owner& owner_;
    std::uint32_t counter_;
    std::map<Id, Exchange> exchanges_;
    std::map<PeerKey, Id> by_peer_;
    std::map<QpKey, Id> by_peer_qp_;  // An entry lasts until its connection ends.
    std::set<std::pair<Instant, Id>> timers_;
    std::deque<Id> released_;  // These are the latest released, oldest first. Some may be gone.
};

}  // namespace weft::roce::cm
