// Routing, checksums, and the checks on a packet that arrives.
#include "transport/tcpip/ipv4.hpp"

namespace weft::tcpip {
namespace {

constexpr std::size_t icmp_checksum_offset = 2;

std::uint32_t host_mask(const Config& config) {
    return static_cast<std::uint32_t>(0xffff'ffffULL >> config.prefix_length);
}

std::size_t checksum_offset(std::uint8_t protocol) {
    if (protocol == Ipv4Header::icmp) return icmp_checksum_offset;
    return protocol == Ipv4Header::tcp ? TcpHeader::checksum_offset : UdpHeader::checksum_offset;
}

Checksum pseudo_header(const Ipv4Header& header, std::size_t length) {
    if (header.protocol == Ipv4Header::icmp) return {};
    return Checksum::of_pseudo_header(header.source, header.destination, header.protocol, length);
}

std::uint16_t full_checksum(const Ipv4Header& header, ByteView upper, Payload payload) {
    Checksum checksum = pseudo_header(header, upper.size() + payload.size());
    const std::uint16_t field = checksum.add(upper).add(payload.first).add(payload.second).field();
    // RFC 768: to UDP, 0 means no checksum.
    return field == 0 && header.protocol == Ipv4Header::udp ? 0xffff : field;
}

}  // namespace

bool is_on_link(const Config& config, Ip ip) {
    return ((static_cast<std::uint32_t>(ip) ^ static_cast<std::uint32_t>(config.address)) &
            ~host_mask(config)) == 0;
}

bool is_unicast(const Config& config, Ip ip) {
    const std::uint32_t first_byte = static_cast<std::uint32_t>(ip) >> 24;
    if (first_byte == 0 || first_byte == 127 || first_byte >= 224) return false;
    // RFC 3021: a /31 has no broadcast address.
    if (!is_on_link(config, ip) || config.prefix_length >= 31) return true;
    const std::uint32_t host = static_cast<std::uint32_t>(ip) & host_mask(config);
    return host != 0 && host != host_mask(config);
}

std::optional<Ip> Ipv4::next_hop(Ip destination) const {
    if (!is_unicast(config_, destination)) return std::nullopt;
    return is_on_link(config_, destination) ? destination : config_.gateway;
}

bool Ipv4::ready(Ip destination) {
    // Half of the queue is kept for replies.
    return destination == config_.address ? looped_.size() < max_looped_frames / 2 : link_.ready();
}

void Ipv4::send(Ipv4Header header, ByteView upper, Payload payload, Instant now, std::size_t segment_size) {
    const auto hop = next_hop(header.destination);
    if (!hop) return;
    const bool looped = header.destination == config_.address;
    const std::optional<Mac> mac = looped ? config_.mac : arp_.resolve(*hop, now);

    constexpr std::size_t upper_offset = EthernetHeader::size + Ipv4Header::size;
    std::array<std::byte, upper_offset + TcpHeader::max_size> storage;
    const MutableBytes headers = MutableBytes{storage}.first(upper_offset + upper.size());
    const std::size_t length = upper.size() + payload.size();
    header.source = config_.address;
    header.total_length = Ipv4Header::size + length;
    EthernetHeader{mac.value_or(Mac{}), config_.mac, EthernetHeader::ipv4}.emit(headers);
    header.emit(headers.subspan(EthernetHeader::size));
    copy_bytes(headers.subspan(upper_offset), upper);

    Packet packet{.headers = headers, .payload = payload, .segment_size = segment_size};
    const std::size_t field = upper_offset + checksum_offset(header.protocol);
    if (config_.offloads.checksum && mac && !looped && header.protocol != Ipv4Header::icmp) {
        packet.unfinished =
            header.protocol == Ipv4Header::tcp ? Packet::Unfinished::tcp : Packet::Unfinished::udp;
        store_be(headers, field, pseudo_header(header, segment_size == 0 ? length : 0).sum());
    } else {
        store_be(headers, field, full_checksum(header, upper, payload));
    }

    if (looped) {
        loop_back(packet);
    } else if (mac) {
        link_.send(packet);
    } else if (segment_size == 0) {
        arp_.hold(*hop, packet);
    }
}

std::optional<Ipv4Packet> Ipv4::accept(ByteView bytes) {
    const auto header = Ipv4Header::parse(bytes);
    if (!header || header->destination != config_.address || !is_unicast(config_, header->source) ||
        header->more_fragments || header->fragment_offset != 0) {
        return std::nullopt;
    }
    if (Checksum{}.add(bytes.first(header->header_length)).field() != 0) {
        ++counters_.bad_checksums;
        return std::nullopt;
    }
    if (header->total_length > bytes.size()) {
        if (header->total_length > config_.mtu) ++counters_.oversized_frames;
        return std::nullopt;
    }
    return Ipv4Packet{*header, bytes.first(header->total_length)};
}

bool Ipv4::has_right_checksum(const Ipv4Packet& packet) {
    const ByteView payload = packet.payload();
    const std::size_t offset = checksum_offset(packet.header.protocol);
    if (payload.size() < offset + 2) return false;
    const auto field = load_be<std::uint16_t>(payload, offset);
    if (field == 0 && packet.header.protocol == Ipv4Header::udp) return true;

    Checksum checksum = pseudo_header(packet.header, payload.size());
    const bool unfinished = field == checksum.sum();
    if (checksum.add(payload).field() == 0) return true;
    ++(unfinished ? counters_.unfinished_checksums : counters_.bad_checksums);
    return false;
}

void Ipv4::loop_back(const Packet& packet) {
    if (looped_.room() == 0) return;
    std::vector<std::byte>& frame = looped_.push();
    frame.resize(packet.size());
    copy_bytes(frame, packet.headers);
    packet.payload.copy_to(MutableBytes{frame}.subspan(packet.headers.size()));
}

}  // namespace weft::tcpip
