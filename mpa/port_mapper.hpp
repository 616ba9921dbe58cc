// The iWARP port mapper's protocol, as Linux's iwpmd speaks it. No RFC describes it.
//
// A card with its own TCP shares the host's ports, so its listener may be on another port than the one that
// the application chose. An initiator asks first: request, accept, ack; or request, reject.
#pragma once

#include <optional>
#include <vector>

#include "core/base/time.hpp"
#include "core/network/address.hpp"

namespace weft::mpa {

inline constexpr std::uint16_t port_mapper_port = 3935;

struct MapperMessage {
    enum class Type : std::uint8_t { request, accept, ack, reject };

    Type type = Type::request;
    std::uint64_t handle = 0;  // The initiator chooses it, and every answer repeats it.
    Address initiator;
    Address listener;          // An accept and an ack give the mapped address here.
    Address mapped_initiator;  // Only a request has this.

    static std::optional<MapperMessage> parse(ByteView datagram);
    [[nodiscard]] std::vector<std::byte> emit() const;
    bool operator==(const MapperMessage&) const = default;
};

// Our listeners are where they say they are, so an accept repeats the address that was asked about.
MapperMessage answer_to(const MapperMessage& request, bool listening);

// One question to the mapper of the host that `listener` is on.
class MapperQuery {
public:
    static constexpr int attempts = 3;
    static constexpr Duration attempt_timeout =
        std::chrono::milliseconds{150};  // Each attempt waits this long.

    MapperQuery(const Address& initiator, const Address& listener, std::uint64_t handle);

    [[nodiscard]] Address mapper() const { return listener_.with_port(port_mapper_port); }

    // These two return what to send to the mapper, if anything. Call `on_time` first.
    std::optional<MapperMessage> on_time(Instant now);
    std::optional<MapperMessage> on_datagram(const Address& from, ByteView datagram);
    void on_unreachable() { done_ = true; }

    [[nodiscard]] Instant deadline() const { return done_ ? never : deadline_; }
    [[nodiscard]] bool done() const { return done_; }
    // Where to connect: the mapped port if the mapper gave one, and otherwise the one that was asked about.
    [[nodiscard]] const Address& listener() const { return listener_; }

private:
    MapperMessage request_;
    Address listener_;
    Instant deadline_ = Instant::min();
    int attempts_left_ = attempts;
    bool done_ = false;
};

}  // namespace weft::mpa
