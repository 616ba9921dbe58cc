// The wire format of a TCP header and its options (RFC 9293 §3.1, §3.2).
#pragma once

#include <array>
#include <optional>

#include "core/base/bytes.hpp"
#include "core/network/sequence.hpp"

namespace weft {

struct Timestamps {                          // RFC 7323 §3.2. They wrap as sequence numbers do.
    static constexpr std::size_t size = 12;  // This includes the padding.

    Seq value;
    Seq echo;
};

struct SackBlocks {  // RFC 2018 §3
    std::array<SeqRange, 4> blocks{};
    std::size_t count = 0;

    [[nodiscard]] std::span<const SeqRange> all() const { return {blocks.data(), count}; }
};

struct TcpHeader {
    static constexpr std::size_t min_size = 20;
    static constexpr std::size_t max_size = 60;
    static constexpr std::size_t checksum_offset = 16;

    std::uint16_t source_port = 0;
    std::uint16_t destination_port = 0;
    Seq seq;
    std::optional<Seq> ack;
    bool syn = false;
    bool fin = false;
    bool rst = false;
    bool psh = false;
    std::uint16_t window = 0;

    std::optional<std::uint16_t> mss;
    std::optional<std::uint8_t> window_shift;
    bool sack_permitted = false;
    std::optional<Timestamps> timestamps;
    SackBlocks sack;

    // Reads the first `min_size` bytes, which the caller has checked are there. Returns the size that the
    // header claims to have with its options.
    std::size_t read_fixed_part(ByteView bytes);
    // Returns the size, leaving the checksum 0. The options must fit `max_size`.
    [[nodiscard]] std::size_t emit(std::span<std::byte, max_size> out) const;
};

struct TcpSegment : TcpHeader {
    ByteView data;

    static std::optional<TcpSegment> parse(ByteView bytes);
    // SEG.LEN: SYN and FIN each take a sequence number.
    [[nodiscard]] std::size_t length() const { return data.size() + (syn ? 1 : 0) + (fin ? 1 : 0); }
};

}  // namespace weft
