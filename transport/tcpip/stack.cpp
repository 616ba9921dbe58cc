// Passes each frame up to its protocol.
#include "transport/tcpip/stack.hpp"

namespace weft::tcpip {

void Stack::receive(ByteView frame, bool verified, Instant now) {
    auto ethernet = EthernetHeader::parse(frame);
    const auto tag = VlanTag::parse(frame);
    if (!ethernet || tag.value_or(VlanTag{}).id != config_.vlan) return;
    if (tag) ethernet->type = load_be<std::uint16_t>(frame, VlanTag::offset + VlanTag::size);
    const bool to_us = ethernet->destination == config_.mac;
    const ByteView payload = frame.subspan(EthernetHeader::size + (tag ? VlanTag::size : 0));
    if (ethernet->type == EthernetHeader::ipv4 && to_us) {
        receive_ipv4(payload, verified, false, now);
    } else if (ethernet->type == EthernetHeader::arp && (to_us || ethernet->destination == broadcast_mac)) {
        arp_.receive(payload, now);
    }
}

void Stack::receive_ipv4(ByteView bytes, bool verified, bool looped, Instant now) {
    const auto packet = ipv4_.accept(bytes);
    // Nobody on the wire may speak with our address.
    if (!packet || (packet->header.source == config_.address) != looped) return;
    switch (packet->header.protocol) {
        case Ipv4Header::tcp:
            if (verified || ipv4_.has_right_checksum(*packet)) tcp_.receive(*packet, now);
            break;
        case Ipv4Header::udp:
            if (verified || ipv4_.has_right_checksum(*packet)) udp_.receive(*packet, now);
            break;
        case Ipv4Header::icmp:
            if (const auto report = icmp_.receive(*packet, now)) {
                if (report->protocol == Ipv4Header::tcp) tcp_.receive(*report);
                if (report->protocol == Ipv4Header::udp) udp_.receive(*report);
            }
            break;
        default: break;
    }
}

bool Stack::advance(Instant now) {
    const std::size_t looped = ipv4_.looped_frames();
    for (std::size_t i = 0; i < looped; ++i) {
        receive_ipv4(ipv4_.first_looped_frame().subspan(EthernetHeader::size), true, true, now);
        ipv4_.drop_looped_frame();
    }
    for (const Ip neighbour : arp_.advance(now)) tcp_.on_silent_neighbour(neighbour);
    tcp_.advance(now);
    return looped != 0;
}

Instant Stack::deadline() const {
    return ipv4_.looped_frames() != 0 ? Instant{} : std::min(arp_.deadline(), tcp_.deadline());
}

}  // namespace weft::tcpip
