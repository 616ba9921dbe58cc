// Records which segments in flight are delivered or lost (RFC 6675 §3). Each is resent as it was first cut.
#pragma once

#include <bit>

#include "core/base/ring.hpp"
#include "core/network/sequence.hpp"
#include "transport/tcpip/link.hpp"

namespace weft::tcpip {

class Scoreboard {
public:
    static constexpr std::size_t duplicate_threshold = 3;  // RFC 5681 §3.2

    // What an ACK told us that we did not know.
    struct News {
        std::size_t segments = 0;
        std::optional<Duration> round_trip;
    };

    explicit Scoreboard(std::size_t capacity) : sent_(std::bit_ceil(capacity)) {}

    [[nodiscard]] std::size_t size() const { return sent_.size(); }
    [[nodiscard]] bool empty() const { return sent_.empty(); }
    [[nodiscard]] bool full() const { return sent_.room() == 0; }
    // RFC 6675 §4, "pipe": the bytes that are neither delivered nor lost.
    [[nodiscard]] std::size_t in_flight() const { return bytes_in(Fate::in_flight); }

    void add(SeqRange range, Instant now);
    // `ack` must lie within what was added. The blocks need not.
    News acknowledge(Seq ack, std::span<const SeqRange> sacked, Instant now);

    // RFC 8985 §6.2: a segment is lost once one sent after it has arrived, and reordering is no longer a
    // likely reason. Unlike counting, this also finds a lost retransmission. Returns whether it found any.
    bool detect_losses(bool recovering, Duration smoothed_round_trip, Instant now);
    void mark_first_lost();
    // RFC 8985 §7.3: the segment for a loss probe is the last that the peer may lack.
    void mark_last_lost();
    // RFC 2018 §8: after a timeout, what was SACKed may have been dropped.
    void mark_all_lost();

    // The first lost segment, which from now on counts as in flight again.
    SeqRange take_lost(Instant now);
    [[nodiscard]] bool has_lost() const { return bytes_in(Fate::lost) != 0; }

private:
    enum class Fate : std::uint8_t { in_flight, lost, sacked };

    // The members are plain numbers, so that the ring's slots need no initialising.
    struct Sent {
        std::uint32_t start;
        std::uint32_t size;
        std::uint64_t order;
        Duration at;
        Fate fate;
        bool resent;

        [[nodiscard]] SeqRange range() const { return {{start}, Seq{start} + size}; }
    };

    [[nodiscard]] std::size_t bytes_in(Fate fate) const { return bytes_[static_cast<std::size_t>(fate)]; }
    std::size_t& bytes_in(Fate fate) { return bytes_[static_cast<std::size_t>(fate)]; }
    void set_fate(Sent& segment, Fate fate);
    void note_delivery(const Sent& segment, News& news, Instant now);

    Ring<Sent> sent_;
    std::array<std::size_t, 3> bytes_{};
    std::size_t sacked_segments_ = 0;
    std::uint64_t transmissions_ = 0;
    std::uint64_t latest_delivered_ = 0;  // "Latest" is by order of transmission.
    Duration min_round_trip_ = Duration::max();
};

}  // namespace weft::tcpip
