#include "tools/probe/capture.hpp"

#include <netinet/tcp.h>
#include <pcap/pcap.h>

#include <memory>

namespace weft::probe {
namespace {

using Time = std::chrono::system_clock::time_point;

constexpr std::size_t tcp_header_size = 20;
constexpr std::size_t largest_payload = 65'000;
constexpr std::uint8_t hop_limit = 64;

// RFC 1071
std::uint16_t checksum(ByteView bytes) {
    std::uint64_t sum = 0;
    for (std::size_t i = 0; i < bytes.size(); ++i)
        sum += std::to_integer<unsigned>(bytes[i]) << (i % 2 == 0 ? 8 : 0);
    while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
    return static_cast<std::uint16_t>(~sum);
}

// Returns the IP packet around a TCP segment, and fills in the segment's checksum.
Bytes in_ip_packet(const Address& from, const Address& to, Bytes segment) {
    const bool ipv4 = from.family == Address::Family::ipv4;
    Bytes addresses;
    for (const Address* each : {&from, &to}) append(addresses, std::span{each->ip}.first(ipv4 ? 4 : 16));

    Bytes summed(4);
    store_be<std::uint16_t>(summed, 0, IPPROTO_TCP);
    store_be(summed, 2, static_cast<std::uint16_t>(segment.size()));
    append(summed, addresses);
    append(summed, segment);
    store_be(segment, 16, checksum(summed));

    Bytes packet(ipv4 ? 12 : 8);
    append(packet, addresses);
    if (ipv4) {
        store_be<std::uint8_t>(packet, 0, 0x45);
        store_be(packet, 2, static_cast<std::uint16_t>(packet.size() + segment.size()));
        store_be<std::uint16_t>(packet, 8, hop_limit << 8 | IPPROTO_TCP);
        store_be(packet, 10, checksum(packet));
    } else {
        store_be<std::uint8_t>(packet, 0, 0x60);
        store_be(packet, 4, static_cast<std::uint16_t>(segment.size()));
        store_be<std::uint16_t>(packet, 6, IPPROTO_TCP << 8 | hop_limit);
    }
    append(packet, segment);
    return packet;
}

class Conversation {
public:
    Conversation(pcap_dumper_t* file, const Transcript& transcript) : file_(file), transcript_(transcript) {}

    void write() {
        if (transcript_.entries.empty()) return;
        const Time start = transcript_.entries.front().time;
        write_segment(start, transcript_.we_connected, TH_SYN);
        write_segment(start, !transcript_.we_connected, TH_SYN | TH_ACK);
        write_segment(start, transcript_.we_connected, TH_ACK);
        for (const auto& [time, outbound, kind, bytes] : transcript_.entries) {
            if (kind == Transcript::Entry::Kind::fin) write_segment(time, outbound, TH_FIN | TH_ACK);
            if (kind == Transcript::Entry::Kind::reset) write_segment(time, outbound, TH_RST | TH_ACK);
            for (std::size_t at = 0; at < bytes.size(); at += largest_payload) {
                write_segment(time, outbound, TH_PUSH | TH_ACK,
                              std::span{bytes}.subspan(at, std::min(largest_payload, bytes.size() - at)));
            }
        }
    }

private:
    void write_segment(Time time, bool outbound, std::uint8_t flags, ByteView payload = {}) {
        const Address& from = outbound ? transcript_.local : transcript_.remote;
        const Address& to = outbound ? transcript_.remote : transcript_.local;
        std::uint32_t& sequence = outbound ? sent_ : received_;

        Bytes segment(tcp_header_size);
        store_be(segment, 0, from.port);
        store_be(segment, 2, to.port);
        store_be(segment, 4, sequence);
        store_be(segment, 8, outbound ? received_ : sent_);
        store_be(segment, 12, static_cast<std::uint16_t>(tcp_header_size / 4 << 12 | flags));
        store_be<std::uint16_t>(segment, 14, 0xffff);
        append(segment, payload);
        sequence += static_cast<std::uint32_t>(payload.size()) + ((flags & (TH_SYN | TH_FIN)) != 0 ? 1 : 0);

        const Bytes packet = in_ip_packet(from, to, std::move(segment));
        const auto micros = std::chrono::floor<std::chrono::microseconds>(time.time_since_epoch()).count();
        const auto size = static_cast<bpf_u_int32>(packet.size());
        const pcap_pkthdr header{{micros / 1'000'000, micros % 1'000'000}, size, size};
        pcap_dump(reinterpret_cast<u_char*>(file_), &header, reinterpret_cast<const u_char*>(packet.data()));
    }

    pcap_dumper_t* file_;
    const Transcript& transcript_;
    std::uint32_t sent_ = 0;
    std::uint32_t received_ = 0;
};

}  // namespace

Result<void, std::string> write_capture(const std::filesystem::path& path,
                                        std::span<const Transcript> transcripts) {
    const std::unique_ptr<pcap_t, void (*)(pcap_t*)> format{pcap_open_dead(DLT_RAW, 65'535), pcap_close};
    const std::unique_ptr<pcap_dumper_t, void (*)(pcap_dumper_t*)> file{
        pcap_dump_open(format.get(), path.c_str()), pcap_dump_close};
    if (!file) return failure(std::string{"cannot write "} + pcap_geterr(format.get()));
    for (const Transcript& transcript : transcripts) Conversation{file.get(), transcript}.write();
    if (pcap_dump_flush(file.get()) != 0) return failure("cannot write " + path.string());
    return {};
}

}  // namespace weft::probe
