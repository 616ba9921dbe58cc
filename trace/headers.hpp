// weft sees only the bytes above TCP and UDP. This file makes up the headers that a capture needs around
// them.
#pragma once

#include "core/network/ip_headers.hpp"
#include "core/network/tcp_header.hpp"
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

    static constexpr std::size_t ethernet_size = 14;

    // `upper` is the TCP or UDP header, whose checksum is still 0.
    Packet(Mark mark, const Path& path, std::uint16_t ip_id, std::uint8_t protocol, ByteView upper,
           ByteView payload);

    std::array<std::byte, ethernet_size + Ipv6Header::size + TcpHeader::max_size> headers_{};
    std::size_t size_;
    ByteView payload_;
};

enum class End : std::uint8_t { client, server };
constexpr End other(End end) { return end == End::client ? End::server : End::client; }

// Numbers both directions of a connection, as a TCP that loses nothing would.
class TcpConversation {
public:
    enum Flags : std::uint8_t { fin, syn, syn_ack, reset, ack, data };
    static constexpr std::size_t largest_payload = 65'535 - Ipv4Header::size - TcpHeader::min_size;

    // A later connection between the same ports needs another `first_sequence`, to be told from this one.
    TcpConversation(const Address& client, const Address& server, std::uint32_t first_sequence)
        : to_server_{client, server}, next_sequence_{Seq{first_sequence}, Seq{first_sequence}} {}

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
    Seq& next_sequence(End from) { return next_sequence_.at(static_cast<std::size_t>(from)); }

    Path to_server_;
    std::array<Seq, 2> next_sequence_;
};

}  // namespace weft::trace
