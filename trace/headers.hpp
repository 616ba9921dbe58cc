// Makes up the Ethernet, IP and TCP or UDP headers around bytes that were seen above them.
#pragma once

#include "core/network/path.hpp"
#include "trace/format.hpp"

namespace weft::trace {

// A frame: its headers, and the payload that they were made for.
class Packet {
public:
    static Packet udp(Mark mark, const Path& path, std::uint16_t ip_id, ByteView payload);

    [[nodiscard]] ByteView headers() const { return std::span{headers_}.first(size_); }
    [[nodiscard]] ByteView payload() const { return payload_; }

private:
    friend class TcpConversation;

    // Returns the room for the transport's header.
    MutableBytes begin(Mark mark, const Path& path, std::uint16_t ip_id, std::uint8_t protocol,
                       std::size_t header_size, ByteView payload);
    [[nodiscard]] std::uint16_t checksum(ByteView header) const;

    std::array<std::byte, 14 + 40 + 24> headers_{};
    std::size_t size_ = 0;
    ByteView payload_;
    std::uint64_t pseudo_header_sum_ = 0;
};

enum class End : std::uint8_t { client, server };
constexpr End other(End end) { return end == End::client ? End::server : End::client; }

// Numbers both directions of a connection, as a TCP that loses nothing would.
class TcpConversation {
public:
    enum Flags : std::uint8_t {
        fin = 0x11,
        syn = 0x02,
        syn_ack = 0x12,
        reset = 0x14,
        ack = 0x10,
        data = 0x18
    };
    static constexpr std::size_t largest_payload = 65'535 - 20 - 20;

    // A later connection between the same ports needs another `first_sequence`, to be told from this one.
    TcpConversation(const Address& client, const Address& server, std::uint32_t first_sequence)
        : to_server_{client, server}, next_sequence_{first_sequence, first_sequence} {}

    Packet segment(End from, Mark mark, Flags flags, ByteView payload = {});

    // These call `take` with each packet.
    template <typename Take>
    void handshake(End ours, Take take) {
        take(segment(End::client, mark_for(End::client, ours), syn));
        take(segment(End::server, mark_for(End::server, ours), syn_ack));
        take(segment(End::client, mark_for(End::client, ours), ack));
    }
    template <typename Take>
    void carry(End from, Mark mark, ByteView bytes, Take take) {
        for (std::size_t at = 0; at < bytes.size(); at += largest_payload)
            take(segment(from, mark, data, bytes.subspan(at, std::min(largest_payload, bytes.size() - at))));
    }

    static Mark mark_for(End from, End ours) {
        return {from == ours ? Mark::Kind::sent : Mark::Kind::received};
    }

private:
    std::uint32_t& next_sequence(End from) { return next_sequence_.at(static_cast<std::size_t>(from)); }

    Path to_server_;
    std::array<std::uint32_t, 2> next_sequence_;
};

}  // namespace weft::trace
