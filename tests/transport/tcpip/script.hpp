// One stack, and a peer whose every packet the test writes by hand.
#pragma once

#include "tests/transport/tcpip/support.hpp"

namespace weft::tcpip::test {

inline Bytes bytes_of(std::string_view text) {
    const ByteView view = std::as_bytes(std::span{text});
    return {view.begin(), view.end()};
}

class Script : public testing::Test, public Link {
protected:
    static constexpr std::uint16_t our_port = 7174;
    static constexpr std::uint16_t peer_port = 40'000;
    static constexpr std::size_t mss = 1000;
    static constexpr Seq peer_first{0xffff'ff00};  // Its stream soon wraps.

    static Config small_config() {
        Config config = host_config(1);
        config.max_connections = 2000;
        return config;
    }

    Script() {
        arrive_arp(ArpMessage::reply, 2);
        stack.tcp().listen(our_port, {}, user);
    }

    bool ready() override { return link_ready; }
    void send(const Packet& packet) override { frames.push_back(flatten(packet)); }

    void arrive_frame(ByteView frame) {
        frames.clear();
        stack.receive(frame, false, now);
        stack.advance(now);
    }

    void arrive_arp(std::uint16_t operation, std::uint8_t from, std::uint8_t target = 1) {
        Bytes frame(ip_offset + ArpMessage::size);
        EthernetHeader{broadcast_mac, host_mac(from), EthernetHeader::arp}.emit(frame);
        ArpMessage{operation, host_mac(from), host_ip(from), {}, host_ip(target)}.emit(
            MutableBytes{frame}.subspan(ip_offset));
        arrive_frame(frame);
    }

    static Bytes ip_frame(std::uint8_t protocol, ByteView upper, ByteView data = {}) {
        Bytes frame(upper_offset + upper.size() + data.size());
        EthernetHeader{host_mac(1), host_mac(2), EthernetHeader::ipv4}.emit(frame);
        Ipv4Header{.source = host_ip(2),
                   .destination = host_ip(1),
                   .protocol = protocol,
                   .id = 77,
                   .total_length = frame.size() - ip_offset}
            .emit(MutableBytes{frame}.subspan(ip_offset));
        const MutableBytes payload = MutableBytes{frame}.subspan(upper_offset);
        Payload{upper, data}.copy_to(payload);
        const bool icmp = protocol == Ipv4Header::icmp;
        const std::size_t field = protocol == Ipv4Header::tcp ? 16 : 6;
        store_be(payload, icmp ? 2 : field,
                 plain_checksum(payload, icmp ? 0 : pseudo_sum(protocol, payload.size())));
        return frame;
    }

    static std::uint64_t pseudo_sum(std::uint8_t protocol, std::size_t length) {
        return static_cast<std::uint64_t>(host_ip(1)) + static_cast<std::uint64_t>(host_ip(2)) + protocol +
               length;
    }

    static Bytes tcp_frame(TcpHeader header, std::string_view text = {}) {
        if (header.source_port == 0) header.source_port = peer_port;
        if (header.destination_port == 0) header.destination_port = our_port;
        std::array<std::byte, TcpHeader::max_size> bytes{};
        const std::size_t size = header.emit(bytes);
        return ip_frame(Ipv4Header::tcp, ByteView{bytes}.first(size), bytes_of(text));
    }

    void arrive(const TcpHeader& header, std::string_view text = {}) {
        arrive_frame(tcp_frame(header, text));
    }

    // A segment of the open connection. Both numbers count from the start of their streams.
    [[nodiscard]] TcpHeader at(std::size_t offset, std::size_t acknowledged = 0) const {
        return {.seq = peer_first + offset, .ack = first + acknowledged, .window = peer_window};
    }
    static TcpHeader with_fin(TcpHeader header) {
        header.fin = true;
        return header;
    }

    // The peer opens with the options in `syn`. Returns our SYN-ACK.
    TcpHeader open(TcpHeader syn = {.mss = mss}) {
        syn.syn = true;
        syn.seq = peer_first - 1;
        arrive(syn);
        const TcpHeader answer = only_segment();
        first = answer.seq + 1;
        now += 100us;
        TcpHeader ack = at(0);
        ack.timestamps = syn.timestamps;
        arrive(ack);
        EXPECT_TRUE(user.connected);
        return answer;
    }

    void connect(Ip remote = host_ip(2)) {
        frames.clear();
        user.connection = *stack.tcp().connect({our_port, {remote, peer_port}}, {}, user, now);
    }

    void write(const std::vector<std::size_t>& frame_sizes) {
        frames.clear();
        FrameBatch batch;
        for (const std::size_t size : frame_sizes) {
            std::ranges::fill(batch.extend(size), std::byte{'x'});
            batch.end_frame();
        }
        user.connection->write(batch, now);
    }

    void wait(Duration length) {
        frames.clear();
        const Instant end = now + length;
        do {
            now = std::clamp(stack.deadline(), now, end);
            stack.advance(now);
        } while (now < end);
    }

    // What we sent in answer to the last step.
    [[nodiscard]] std::vector<Segment> segments() const {
        std::vector<Segment> found;
        for (const Bytes& frame : frames) {
            if (const auto segment = segment_in(frame)) found.push_back(*segment);
        }
        return found;
    }
    [[nodiscard]] Segment only_segment() const {
        EXPECT_EQ(segments().size(), 1U);
        return segments().at(0);
    }
    using Spans = std::vector<std::pair<std::size_t, std::size_t>>;  // Offset and size.
    [[nodiscard]] Spans data_sent() const {
        Spans spans;
        for (const Segment& segment : segments()) {
            if (!segment.data.empty()) spans.emplace_back(segment.seq - first, segment.data.size());
        }
        return spans;
    }
    [[nodiscard]] State state() const { return user.connection->state(); }

    Instant now{1h};
    bool link_ready = true;
    std::vector<Bytes> frames;
    Stack stack{small_config(), *this};
    User user;
    Seq first;
    std::uint16_t peer_window = 60'000;
};

}  // namespace weft::tcpip::test
