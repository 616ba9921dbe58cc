// Reads the RoCEv2 datagrams out of a capture of Ethernet frames.
#pragma once

#include <pcap/pcap.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <vector>

#include "roce/icrc.hpp"

namespace weft::roce::test {

struct Captured {
    Arrival arrival;
    std::vector<std::byte> bytes;

    // Whether we would send the same ICRC, and would accept it without seeing the IPv4 ID.
    [[nodiscard]] bool icrc_is_reproduced() const {
        std::vector<std::byte> ours = bytes;
        std::fill(ours.end() - icrc_size, ours.end(), std::byte{0});
        write_icrc(arrival.path, arrival.ip_id, ours);
        return ours == bytes && check_icrc({arrival.path}, bytes) == arrival.ip_id;
    }
};

inline std::optional<Captured> datagram_in(ByteView frame) {
    if (frame.size() < 58) return std::nullopt;
    const auto ethertype = load_be<std::uint16_t>(frame, 12);
    const ByteView ip = frame.subspan(14);
    const bool ipv4 = ethertype == 0x0800;
    if ((!ipv4 && ethertype != 0x86dd) || load_be<std::uint8_t>(ip, ipv4 ? 9 : 6) != IPPROTO_UDP)
        return std::nullopt;

    const std::size_t size = ipv4 ? 4 : 16;
    const ByteView udp = ip.subspan(ipv4 ? 20 : 40);
    if (udp.size() < 24 || load_be<std::uint16_t>(udp, 2) != 4791) return std::nullopt;
    Captured captured{
        {.ip_id = ipv4 ? load_be<std::uint16_t>(ip, 4) : std::uint16_t{0}, .ip_id_is_known = true}};
    Path& path = captured.arrival.path;
    path.source.family = path.destination.family = ipv4 ? Address::Family::ipv4 : Address::Family::ipv6;
    copy_bytes(path.source.ip, ip.subspan(ipv4 ? 12 : 8, size));
    copy_bytes(path.destination.ip, ip.subspan(ipv4 ? 16 : 24, size));
    path.source.port = load_be<std::uint16_t>(udp, 0);
    path.destination.port = load_be<std::uint16_t>(udp, 2);
    const ByteView payload =
        udp.first(std::clamp<std::size_t>(load_be<std::uint16_t>(udp, 4), 24, udp.size())).subspan(8);
    captured.bytes.assign(payload.begin(), payload.end());
    return captured;
}

inline std::vector<Captured> read_capture(const std::string& file) {
    std::array<char, PCAP_ERRBUF_SIZE> error{};
    const std::unique_ptr<pcap_t, void (*)(pcap_t*)> capture{pcap_open_offline(file.c_str(), error.data()),
                                                             pcap_close};
    if (!capture) throw std::runtime_error{error.data()};
    std::vector<Captured> datagrams;
    pcap_pkthdr* header = nullptr;
    for (const u_char* data = nullptr; pcap_next_ex(capture.get(), &header, &data) == 1;) {
        if (auto datagram = datagram_in(std::as_bytes(std::span{data, header->caplen})))
            datagrams.push_back(*datagram);
    }
    return datagrams;
}

}  // namespace weft::roce::test
