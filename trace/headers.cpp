#include "trace/headers.hpp"

namespace weft::trace {

Packet::Packet(Mark mark, const Path& path, std::uint16_t ip_id, std::uint8_t protocol, ByteView upper,
               ByteView payload)
    : size_(ethernet_size + ip_header_size(path) + upper.size()), payload_(payload) {
    const MutableBytes headers = std::span{headers_}.first(size_);
    const std::size_t length = upper.size() + payload.size();
    mark.emit(headers);
    store_be<std::uint16_t>(headers, Mark::size, ip_header_size(path) == Ipv4Header::size ? 0x0800 : 0x86dd);
    emit_ip_header(headers.subspan(ethernet_size), path, protocol, length, ip_id);
    copy_bytes(headers.last(upper.size()), upper);

    const bool is_udp = protocol == IPPROTO_UDP;
    std::uint16_t field = Checksum::of_pseudo_header(path, protocol, length).add(upper).add(payload).field();
    if (is_udp && field == 0) field = 0xffff;  // RFC 768: 0 means that there is no checksum.
    store_be(headers.last(upper.size()), is_udp ? UdpHeader::checksum_offset : TcpHeader::checksum_offset,
             field);
}

Packet Packet::udp(Mark mark, const Path& path, std::uint16_t ip_id, ByteView payload) {
    std::array<std::byte, UdpHeader::size> header{};
    UdpHeader{path.source.port, path.destination.port, header.size() + payload.size()}.emit(header);
    return {mark, path, ip_id, IPPROTO_UDP, header, payload};
}

Packet TcpConversation::segment(End from, Mark mark, Flags flags, ByteView payload) {
    const Path path = from == End::client ? to_server_ : to_server_.reversed();
    TcpHeader header{.source_port = path.source.port,
                     .destination_port = path.destination.port,
                     .seq = next_sequence(from),
                     .syn = flags == syn || flags == syn_ack,
                     .fin = flags == fin,
                     .rst = flags == reset,
                     .psh = flags == data,
                     .window = 0xffff};
    if (flags != syn) header.ack = next_sequence(other(from));
    // RFC 7323 §2.2: the window scale is the largest, so that no reader takes the window to be full.
    if (header.syn) header.window_shift = 14;
    next_sequence(from) += TcpSegment{header, payload}.length();

    std::array<std::byte, TcpHeader::max_size> bytes{};
    return {mark, path, 0, IPPROTO_TCP, std::span{bytes}.first(header.emit(bytes)), payload};
}

}  // namespace weft::trace
