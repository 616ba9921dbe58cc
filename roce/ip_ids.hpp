// Judges the IPv4 ID that a packet's ICRC implies, where a socket hides the real one.
//
// Each ID that is believed lets one damaged packet in 2^32 through, so one in ten million allows 429 IDs.
// Senders number their packets in three ways:
//
// - From 0 in each GSO send, or always 0: weft, and some cards.
// - By a counter for each flow.
// - By a counter for the host, as rxe does. Linux advances it by up to one more for each idle tick.
//
// What these predict is always believed. A counter may start anywhere, though, and other processes get a part
// of its packets. So a host that has never sent a damaged packet is believed beyond that too, and one that
// has is believed as far as its credit reaches.
#pragma once

#include "core/base/time.hpp"
#include "core/network/path.hpp"

namespace weft::roce {

class IpIds {
public:
    // `implied` is what `check_icrc` gave. Returns whether the packet counts as sound.
    bool admit(const Address& sender, std::optional<std::uint16_t> implied, ByteView datagram, Instant now);

private:
    static constexpr std::uint32_t all_ids = 1U << 16;
    static constexpr std::uint32_t full_credit = 4 * all_ids;

    struct Flow {
        std::uint64_t sender = 0;  // This packs the sender's address and port.
        std::uint16_t last = 0;
        std::uint8_t zeros = 0;
        bool counts = false;  // The flow has used an ID beyond those of a GSO send.
    };

    struct Host {
        Instant heard_at;
        std::uint32_t credit = full_credit;  // Each damaged packet costs the IDs that it could have hit.
        std::uint16_t last = 0;
        bool has_damaged = false;
        // The latest packet that was refused only for its ID.
        std::optional<std::uint16_t> refused_id;
        std::size_t refused_hash = 0;
    };

    static std::uint32_t reach(const Host& host, const Flow& flow, Instant now);
    static bool confirms_jump(Host& host, std::uint16_t id, ByteView datagram);

    // Hosts that collide share their credit. Flows that collide displace each other.
    std::array<Host, 256> hosts_{};
    std::array<Flow, 1024> flows_{};
};

}  // namespace weft::roce
