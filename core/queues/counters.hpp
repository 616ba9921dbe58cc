// The counters that every QP keeps for `weft stat`. They are plain numbers, guarded by the worker's lock.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>
#include <vector>

namespace weft {

// The program's own requests that have succeeded, then what peers have done to its memory.
enum class Traffic : std::uint8_t { send, write, read, atomic, receive, peer_write, peer_read, peer_atomic };

inline constexpr auto traffic_names = std::to_array<std::string_view>(
    {"send", "write", "read", "atomic", "receive", "peer_write", "peer_read", "peer_atomic"});
static_assert(traffic_names.size() == static_cast<std::size_t>(Traffic::peer_atomic) + 1);

// What carries a QP's traffic. It is `none` until the QP has a peer.
enum class DataPath : std::uint8_t { none, wire, memory };

struct Tally {
    std::uint64_t messages = 0;
    std::uint64_t bytes = 0;

    // Other threads may count at the same time.
    void add_shared(std::uint64_t size, bool is_last) {
        std::atomic_ref{bytes}.fetch_add(size, std::memory_order_relaxed);
        if (is_last) std::atomic_ref{messages}.fetch_add(1, std::memory_order_relaxed);
    }

    Tally& operator+=(const Tally& other) {
        messages += other.messages;
        bytes += other.bytes;
        return *this;
    }
};

struct QpCounters {
    std::array<Tally, traffic_names.size()> traffic{};
    std::uint64_t errors = 0;  // Requests that failed, other than by being flushed.
    std::uint64_t flushed = 0;
    std::uint64_t fatal_events = 0;     // Asynchronous events that put the QP in the error state.
    std::uint64_t no_receive = 0;       // This many messages found no receive.
    std::uint64_t retransmissions = 0;  // RoCE packets, or TCP segments.

    const Tally& operator[](Traffic kind) const { return traffic[static_cast<std::size_t>(kind)]; }

    // A message that comes in pieces counts with its last.
    void count(Traffic kind, std::uint64_t bytes, bool is_last = true) {
        Tally& tally = traffic[static_cast<std::size_t>(kind)];
        tally.messages += is_last ? 1 : 0;
        tally.bytes += bytes;
    }

    QpCounters& operator+=(const QpCounters& other) {
        for (std::size_t i = 0; i < traffic.size(); ++i) traffic[i] += other.traffic[i];
        errors += other.errors;
        flushed += other.flushed;
        fatal_events += other.fatal_events;
        no_receive += other.no_receive;
        retransmissions += other.retransmissions;
        return *this;
    }
};

// Payload counts by the way that it travels: a Read's comes in, and a peer's Read's goes out.
constexpr bool is_outbound(Traffic kind) {
    return kind == Traffic::send || kind == Traffic::write || kind == Traffic::peer_read ||
           kind == Traffic::peer_atomic;
}

// A part of a port's counters, which lie in memory that the processes of a host share.
struct alignas(64) PortTally {
    Tally out;
    Tally in;

    void count(Traffic kind, std::uint64_t bytes, bool is_last) {
        (is_outbound(kind) ? out : in).add_shared(bytes, is_last);
    }
};

// A counter that only one protocol or transport has.
struct NamedCount {
    std::string_view name;
    std::uint64_t value = 0;
};
using NamedCounts = std::vector<NamedCount>;

}  // namespace weft
