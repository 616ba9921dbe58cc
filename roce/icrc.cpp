#include "roce/icrc.hpp"

#include <isa-l/crc.h>

#include <algorithm>
#include <vector>

#include "core/network/ip_headers.hpp"
#include "roce/packet.hpp"

namespace weft::roce {
namespace {

constexpr std::size_t link_header_size = 8;  // Ones stand in for InfiniBand's local route header.

std::uint32_t crc32(std::uint32_t so_far, ByteView bytes) {
    return crc32_gzip_refl(so_far, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

// `headers` holds IP's and UDP's, with room for a link header before them and for a BTH behind.
std::uint32_t mask_and_compute(MutableBytes headers, ByteView datagram) {
    constexpr std::byte ones{0xff};
    std::ranges::fill(headers.first(link_header_size), ones);
    const MutableBytes ip = headers.subspan(link_header_size);
    if (ip[0] >> 4 == std::byte{4}) {
        ip[1] = ip[8] = ip[10] = ip[11] = ones;  // Type of service, time to live and checksum.
    } else {
        store_be<std::uint32_t>(ip, 0, 0x6fff'ffff);  // Traffic class and flow label.
        ip[7] = ones;                                 // Hop limit.
    }
    store_be<std::uint16_t>(headers, headers.size() - Packet::bth_size - 2, 0xffff);  // UDP's checksum.
    const MutableBytes bth = headers.last(Packet::bth_size);
    copy_bytes(bth, datagram.first(Packet::bth_size));
    bth[4] = ones;  // The congestion bits.
    return crc32(crc32(0, headers), datagram.first(datagram.size() - icrc_size).subspan(Packet::bth_size));
}

std::uint32_t compute(const Path& path, std::uint16_t ip_id, ByteView datagram) {
    std::array<std::byte, link_header_size + Ipv6Header::size + UdpHeader::size + Packet::bth_size> storage{};
    const MutableBytes ip = std::span{storage}.subspan(link_header_size);
    const std::size_t ip_size = ip_header_size(path);
    const UdpHeader udp{path.source.port, path.destination.port, UdpHeader::size + datagram.size()};
    emit_ip_header(ip, path, IPPROTO_UDP, udp.length, ip_id, /*with_checksum=*/false);
    udp.emit(ip.subspan(ip_size));
    const std::size_t size = link_header_size + ip_size + UdpHeader::size + Packet::bth_size;
    return mask_and_compute(std::span{storage}.first(size), datagram);
}

// The ICRC goes on the wire with its low byte first.
std::uint32_t carried_by(ByteView datagram) {
    return __builtin_bswap32(load_be<std::uint32_t>(datagram, datagram.size() - icrc_size));
}

// A CRC register is a polynomial over GF(2), here with x^0 in the top bit. Each bit of input multiplies it
// by x modulo the generator, and that can be undone.
using Polynomial = std::uint32_t;
constexpr Polynomial generator = 0xedb8'8320;
constexpr Polynomial one = 0x8000'0000;

constexpr Polynomial multiply(Polynomial left, Polynomial right) {
    Polynomial product = 0;
    for (; left != 0; left <<= 1) {
        product ^= right & -(left >> 31);
        right = right >> 1 ^ (generator & -(right & 1));
    }
    return product;
}

// Entry i undoes i * `stride` bytes.
template <std::size_t count>
constexpr std::array<Polynomial, count> undo_table(std::size_t stride) {
    Polynomial step = one;
    for (std::size_t bit = 0; bit < 8 * stride; ++bit) {
        step = (step & one) != 0 ? (step ^ generator) << 1 | 1 : step << 1;
    }
    std::array<Polynomial, count> table{one};
    for (std::size_t i = 1; i < count; ++i) table.at(i) = multiply(table.at(i - 1), step);
    return table;
}

constexpr auto undo_bytes = undo_table<256>(1);
constexpr auto undo_blocks = undo_table<257>(256);  // Enough for any UDP payload.

}  // namespace

void write_icrc(const Path& path, std::uint16_t ip_id, MutableBytes datagram) {
    store_be(datagram, datagram.size() - icrc_size, __builtin_bswap32(compute(path, ip_id, datagram)));
}

bool icrc_matches(ByteView headers, ByteView datagram) {
    std::vector<std::byte> storage(link_header_size + headers.size() + Packet::bth_size);
    copy_bytes(std::span{storage}.subspan(link_header_size), headers);
    return mask_and_compute(storage, datagram) == carried_by(datagram);
}

std::optional<std::uint16_t> check_icrc(const Arrival& arrival, ByteView datagram) {
    const Polynomial difference = carried_by(datagram) ^ compute(arrival.path, arrival.ip_id, datagram);
    if (difference == 0) return arrival.ip_id;
    if (arrival.ip_id_is_known || arrival.path.destination.family != Address::Family::ipv4)
        return std::nullopt;

    // A CRC is linear. So if only the ID was guessed wrong, running the difference back to where the ID
    // went in leaves just the error in those two bytes.
    const std::size_t since_id =
        Ipv4Header::size - Ipv4Header::id_offset + UdpHeader::size + datagram.size() - icrc_size;
    const Polynomial error =
        multiply(multiply(difference, undo_bytes.at(since_id % 256)), undo_blocks.at(since_id / 256));
    if (error > 0xffff) return std::nullopt;
    return static_cast<std::uint16_t>(arrival.ip_id ^ __builtin_bswap16(static_cast<std::uint16_t>(error)));
}

}  // namespace weft::roce
