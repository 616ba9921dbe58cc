// The wire format of a TCP header and its options (RFC 9293 §3.1, §3.2).
#pragma once

#include "transport/tcpip/link.hpp"
#include "transport/tcpip/sequence.hpp"

namespace weft::tcpip {

struct Timestamps {                          // RFC 7323 §3.2. They wrap as sequence numbers do.
    static constexpr std::size_t size = 12;  // With padding.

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

    // Returns the size, leaving the checksum 0. The options must fit `max_size`.
    [[nodiscard]] std::size_t emit(std::span<std::byte, max_size> out) const;
};

struct Segment : TcpHeader {
    ByteView data;

    static std::optional<Segment> parse(ByteView bytes);
    // SEG.LEN: SYN and FIN each take a sequence number.
    [[nodiscard]] std::size_t length() const { return data.size() + (syn ? 1 : 0) + (fin ? 1 : 0); }
};

}  // namespace weft::tcpip
