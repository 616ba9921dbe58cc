#include "roce/wire.hpp"

#include "core/network/ip_headers.hpp"
#include "roce/icrc.hpp"

namespace weft::roce {

Result<Received, Counter> read_datagram(const Arrival& arrival, ByteView datagram, IpIds* ids, Instant now) {
    if (datagram.size() < Packet::bth_size + icrc_size || datagram.size() > PacketBatch::max_packet_size) {
        return failure(Counter::bad_length);
    }
    const auto ip_id = arrival.lacks_icrc ? arrival.ip_id : check_icrc(arrival, datagram);
    const bool is_hidden = !arrival.ip_id_is_known && arrival.path.source.family == Address::Family::ipv4;
    const bool is_believed =
        !is_hidden || ids == nullptr || ids->admit(arrival.path.source, ip_id, datagram, now);
    if (!ip_id || !is_believed) return failure(Counter::bad_icrc);
    const auto packet = Packet::parse(datagram.first(datagram.size() - icrc_size));
    if (!packet) return failure(packet.error());
    // We are a full member of the default partition, so the sender may be a full or a limited one.
    constexpr std::uint16_t full_member = 0x8000;
    if ((packet->pkey | full_member) != default_pkey) return failure(Counter::bad_pkey);
    return Received{*packet, arrival.path, *ip_id, datagram.size()};
}

void write_datagram(PacketBatch& batch, const Path& path, const Packet& packet, const Gathered& payload) {
    std::size_t size = payload.inline_data.size();
    for (const Extent& extent : payload.extents) size += extent.size();
    const std::size_t headers = packet.layout().header_size();
    // Messages for QP 1 may each be for another process.
    const auto flow =
        packet.destination_qp == cm_qp_number ? std::nullopt : std::optional{packet.destination_qp};
    const PacketBatch::Room slot = batch.add(path, flow, headers + size + padding_for(size) + icrc_size);

    packet.emit(slot.bytes, size);
    MutableBytes rest = slot.bytes.subspan(headers);
    payload.for_each_span([&](ByteView span) {
        copy_bytes(rest, span);
        rest = rest.subspan(span.size());
    });
    std::ranges::fill(rest, std::byte{0});
    if (PacketSink* sink = batch.sink()) return sink->end_packet();
    write_icrc(*slot.path, slot.ip_id, slot.bytes);
}

GlobalRouteHeader global_route_header(const Received& received) {
    GlobalRouteHeader header{};
    // libibverbs tells the two versions apart by the IPv4 checksum.
    emit_ip_header(std::span{header}.last(ip_header_size(received.path)), received.path, IPPROTO_UDP,
                   UdpHeader::size + received.datagram_size, received.ip_id);
    return header;
}

std::optional<ibv_mtu> path_mtu_within(std::uint32_t ip_mtu) {
    // The overhead is IPv6, UDP, a BTH, the longest extensions that come with a payload, and the ICRC.
    constexpr std::uint32_t overhead = 40 + 8 + 12 + 20 + 4;
    for (const ibv_mtu mtu : {IBV_MTU_4096, IBV_MTU_2048, IBV_MTU_1024, IBV_MTU_512, IBV_MTU_256}) {
        if (bytes_of(mtu) + overhead <= ip_mtu) return mtu;
    }
    return std::nullopt;
}

}  // namespace weft::roce
