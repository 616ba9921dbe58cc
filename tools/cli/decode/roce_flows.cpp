#include "tools/cli/decode/roce_flows.hpp"

#include <bit>

#include "core/network/ip_headers.hpp"
#include "roce/icrc.hpp"
#include "tools/cli/decode/rules.hpp"

namespace weft::decode {
namespace {

using roce::Kind;
using roce::cm::Type;

constexpr std::size_t most_flows_searched = 256;
constexpr std::int32_t longest_answer_lag = 4096;  // It counts PSNs.
constexpr std::size_t least_size = roce::Packet::bth_size + roce::icrc_size;
constexpr std::uint32_t least_mtu = 256;

// `index` counts the packets of a batch, whose IPv4 IDs go up by one.
Crc check_icrc(const Segment& datagram, ByteView packet, std::size_t index = 0) {
    if (packet.size() < least_size) return Crc::unchecked;
    const bool ipv4 = datagram.source.family == Address::Family::ipv4;
    const auto id =
        static_cast<std::uint16_t>(ipv4 ? load_be<std::uint16_t>(datagram.headers, 4) + index : 0);
    // The provider's check expects no IP options, and Don't Fragment. It can do without the ID, which a trace
    // lacks because a socket does not show it.
    const bool is_usual = datagram.ip_size == (ipv4 ? 20 : 40) &&
                          (!ipv4 || load_be<std::uint16_t>(datagram.headers, 6) == Ipv4Header::dont_fragment);
    if (is_usual || datagram.made_up) {
        const Arrival arrival{{datagram.source, datagram.destination}, id, !datagram.made_up};
        return roce::check_icrc(arrival, packet) ? Crc::ok : Crc::bad;
    }
    std::vector<std::byte> headers{datagram.headers.begin(), datagram.headers.end()};
    const std::size_t udp_size = headers.size() - datagram.ip_size + packet.size();
    store_be(headers, ipv4 ? 2 : 4,
             static_cast<std::uint16_t>(datagram.ip_size + udp_size - (ipv4 ? 0 : 40)));
    store_be(headers, datagram.ip_size + 4, static_cast<std::uint16_t>(udp_size));
    if (ipv4) store_be(headers, 4, id);
    return roce::icrc_matches(headers, packet) ? Crc::ok : Crc::bad;
}

// With UDP segmentation offload, a capture on the sender shows a batch of packets of one size as one
// datagram.
std::optional<std::size_t> size_in_batch(const Segment& datagram) {
    constexpr std::size_t most_tries = 8;
    const ByteView bytes = datagram.payload;
    const auto names = [&](std::size_t at) { return load_be<std::uint64_t>(bytes, at) & 0xffff'00ff'ffff; };
    std::size_t tries = 0;
    for (std::size_t size = least_size; size + least_size <= bytes.size() && tries < most_tries; size += 4) {
        if (names(size) != names(0)) continue;  // The P_Key and the QP must match.
        if (check_icrc(datagram, bytes.first(size)) == Crc::ok) return size;
        ++tries;
    }
    return std::nullopt;
}

}  // namespace

auto RoceFlows::key_of(const Address& source, const Address& destination, std::uint32_t number, bool is_cm_id)
    -> Key {
    return {source.mapped().ip, destination.mapped().ip, is_cm_id, number};
}

auto RoceFlows::add(const Key& key, const Party& sender) -> Flow& {
    return flows_.put(key, {.sender = sender, .qp = key.number});
}

Party RoceFlows::open(const Segment& datagram, bool roles_known) {
    Connection connection{.protocol = Protocol::roce,
                          .ends = {datagram.source.with_port(0), datagram.destination.with_port(0)},
                          .roles_known = roles_known};
    report_.open(connection);
    return {connection, 0};
}

Party RoceFlows::connect(const Address& local, std::uint32_t qp, const Address& remote,
                         std::uint32_t remote_qp) {
    const Key outward = key_of(local, remote, remote_qp);
    const Key inward = key_of(remote, local, qp);
    const Flow* out = flows_.find(outward);
    const Flow* in = flows_.find(inward);
    const bool has_out = out != nullptr && out->source_qp.value_or(qp) == qp;
    const bool has_in = in != nullptr && in->source_qp.value_or(remote_qp) == remote_qp;
    const Party party = has_out  ? out->sender
                        : has_in ? in->sender.peer()
                                 : open({.source = local, .destination = remote}, false);
    if (!has_in) add(inward, party.peer()).source_qp = remote_qp;
    if (!has_out) add(outward, party).source_qp = qp;
    return party;
}

Party RoceFlows::party_of(const Segment& datagram, const roce::cm::Message& message, Crc crc) {
    const Address& from = datagram.source;
    const Address& to = datagram.destination;
    const bool asks = message.type == Type::request || message.type == Type::lookup_request;
    const Key own_id = key_of(from, to, message.local_id, true);
    const Flow* peers = asks ? nullptr : flows_.find(key_of(to, from, message.remote_id, true));
    const Flow* own = flows_.find(own_id);
    // An ID may be used again, and a request may be repeated.
    if (own != nullptr && asks && own->source_qp != message.qp_number) own = nullptr;
    const bool is_repeat = own != nullptr;
    const Party party = peers != nullptr ? peers->sender.peer()
                        : is_repeat      ? own->sender
                                         : open(datagram, asks);
    const bool is_new = !is_repeat || own->sender.connection.number != party.connection.number;
    std::optional<std::uint32_t> mtu = peers != nullptr ? peers->mtu : std::nullopt;
    const std::optional<std::uint32_t> peer_qp = peers != nullptr ? peers->source_qp : std::nullopt;
    if (message.type == Type::request && crc != Crc::bad && message.path_mtu >= 1 && message.path_mtu <= 5) {
        mtu = 128U << message.path_mtu;
    }
    if (is_new) {
        Flow& id = add(own_id, party);
        id.mtu = mtu;
        id.source_qp = message.qp_number;
    }
    if (message.type == Type::request || message.type == Type::reply) {
        const Key inward = key_of(to, from, message.qp_number);
        Flow* flow = flows_.find(inward);
        if (flow == nullptr || flow->sender.connection.number != party.connection.number) {
            flow = &add(inward, party.peer());
            flow->inside = Kind::unknown;
        }
        flow->mtu = mtu;
        if (peer_qp) flow->source_qp = peer_qp;
    }
    return party;
}

auto RoceFlows::flow_of(const Segment& datagram, const roce::Packet& packet) -> Flow& {
    const Address& from = datagram.source;
    const Address& to = datagram.destination;
    const Key key = key_of(from, to, packet.destination_qp);
    if (Flow* flow = flows_.find(key)) return *flow;

    // Without the CM's messages, two QPs are seen to belong together when one answers the other.
    Flow* other = nullptr;
    if (packet.layout().deth) {
        other = flows_.find(key_of(to, from, packet.source_qp));
    } else if (packet.layout().is_response()) {
        other = flows_.find_between(
            key_of(to, from, 0), key_of(to, from, roce::mask_24), most_flows_searched, [&](const Flow& flow) {
                const std::int32_t lag = flow.due ? distance(packet.psn, *flow.due) : -1;
                return !flow.source_qp && lag >= 0 && lag <= longest_answer_lag;
            });
    }
    if (other == nullptr) return add(key, open(datagram, false));
    other->source_qp = packet.destination_qp;
    const std::uint32_t source_qp = other->qp;
    Flow& flow = add(key, other->sender.peer());
    flow.source_qp = source_qp;
    return flow;
}

void RoceFlows::take(const Segment& datagram, const Stamp& stamp) {
    const bool is_expected = ports_.test(datagram.destination.port);
    if (!is_expected && (datagram.made_up || datagram.size % 4 != 0)) return;
    const Crc crc =
        datagram.payload.size() < datagram.size ? Crc::unchecked : check_icrc(datagram, datagram.payload);
    if (!is_expected && crc != Crc::ok) return;
    expect_on(datagram.destination.port);
    const auto size = crc == Crc::bad && !datagram.made_up ? size_in_batch(datagram) : std::nullopt;
    if (!size) return take_packet(datagram, stamp, crc);
    for (std::size_t at = 0; at < datagram.size; at += *size) {
        Segment part = datagram;
        part.size = std::min(*size, datagram.size - at);
        part.payload = datagram.payload.subspan(at, part.size);
        take_packet(part, stamp, check_icrc(datagram, part.payload, at / *size));
    }
}

void RoceFlows::take_packet(const Segment& datagram, const Stamp& stamp, Crc crc) {
    Draft draft = report_.draft();
    draft.stamp = stamp;
    draft.source = datagram.source;
    draft.destination = datagram.destination;
    draft.bytes = datagram.payload;
    draft.size = datagram.size;
    draft.crc = crc;
    const auto sent_by = [&](const Party& party) {
        draft.connection = party.connection;
        draft.sender = party.end;
    };

    // The parser takes a whole packet, so zeros stand in for what was not captured.
    ByteView whole = draft.bytes;
    std::vector<std::byte> filled;
    if (whole.size() < draft.size) {
        filled.resize(draft.size);
        copy_bytes(filled, whole);
        whole = filled;
    }
    const auto packet =
        roce::Packet::parse(whole.first(whole.size() - std::min(whole.size(), roce::icrc_size)));
    const std::size_t headers = packet ? packet->layout().header_size() : roce::Packet::bth_size;
    const bool is_cut = draft.bytes.size() < std::min(headers, draft.size);
    // Only their ICRCs tell the packets of a batch apart.
    const bool may_be_batch = draft.bytes.size() < draft.size && !datagram.made_up;
    if (!packet || is_cut) {
        const bool names_qp = draft.bytes.size() >= 8;
        const std::uint32_t qp = names_qp ? load_be<std::uint32_t>(draft.bytes, 4) & roce::mask_24 : 0;
        sent_by(flow_of(datagram, {.destination_qp = qp}).sender);
        describe_unreadable(draft, is_cut ? std::nullopt : std::optional{packet.error()}, may_be_batch);
        return report_.add(draft);
    }

    const bool is_for_cm = packet->destination_qp == roce::cm_qp_number && packet->layout().deth;
    auto message = is_for_cm ? roce::cm::Message::parse(packet->payload) : std::nullopt;
    // A snap length may cut its private data, but no field.
    if (message && draft.bytes.size() < headers + packet->payload.size() - message->private_data().size()) {
        message.reset();
    }
    if (message) {
        sent_by(party_of(datagram, *message, crc));
        describe_packet(draft, *packet, message);
        return report_.add(draft);
    }
    Flow& flow = flow_of(datagram, *packet);
    sent_by(flow.sender);
    describe_packet(draft, *packet, std::nullopt);
    const Kind kind = packet->layout().kind;
    if (crc != Crc::bad && !packet->layout().deth && kind != Kind::notification) {
        check_size(draft, flow, *packet);
        if (!packet->layout().is_response()) check_request(draft, flow, *packet);
    }
    if (may_be_batch) {
        std::erase_if(draft.findings,
                      [](const Finding& each) { return each.rule == rules::bad_length.name; });
    }
    report_.add(draft);
}

// Every packet of a message but the last is full.
void RoceFlows::check_size(Draft& draft, Flow& flow, const roce::Packet& packet) {
    const roce::Layout& layout = packet.layout();
    if (layout.kind != Kind::send && layout.kind != Kind::write && layout.kind != Kind::read_response) return;
    const auto size = static_cast<std::uint32_t>(packet.payload.size());
    // Without the CM, a QP may have been set up anew since its last message.
    if (layout.first && flow.mtu_is_inferred && (!layout.last || size > flow.mtu)) flow.mtu.reset();
    if (!layout.last && !flow.mtu && size >= least_mtu && std::has_single_bit(size)) {
        flow.mtu = size;
        flow.mtu_is_inferred = true;
    }
    if (layout.last ? size > flow.mtu.value_or(roce::max_mtu) : size != flow.mtu) {
        draft.blame(rules::bad_length, "put {} in a {}, and {}", counted(size, "byte"), draft.title,
                    flow.mtu ? fmt::format("the path MTU is {}", *flow.mtu) : "that is no path MTU");
    } else if (layout.last && !layout.first && size == 0) {
        draft.blame(rules::bad_length, "sent an empty {}", draft.title);
    }
}

void RoceFlows::check_request(Draft& draft, Flow& flow, const roce::Packet& packet) {
    const roce::Layout& layout = packet.layout();
    const std::int32_t ahead = flow.due ? distance(*flow.due, packet.psn) : 0;
    if (ahead < 0) {
        if (!std::exchange(flow.is_repeating, true)) {
            draft.remark(rules::retransmission, fmt::format("{} went back to PSN {}, or the packet came late",
                                                            the_sender, value_of(packet.psn)));
        }
        // A PSN so far back comes from a QP that has been reset.
        draft.transfer.went_back = ahead > -(1 << 16);
        if (draft.transfer.went_back) return;
    } else if (static_cast<std::uint32_t>(ahead) > flow.slack) {
        draft.remark(rules::gap,
                     fmt::format("the capture lacks {} before this", counted(ahead - flow.slack, "PSN")));
    }
    if (ahead != 0 || (!flow.due && !layout.first) || layout.kind == Kind::unknown) {
        flow.inside.reset();
        flow.write_left.reset();
    }
    if (flow.inside && *flow.inside != (layout.first ? Kind::unknown : layout.kind)) {
        draft.blame(rules::bad_sequence, "sent a {} {}", draft.title,
                    *flow.inside == Kind::unknown ? "without a First" : "inside another message");
        flow.write_left.reset();
    }

    const std::size_t size = packet.payload.size();
    if (layout.first)
        flow.write_left = layout.kind == Kind::write ? std::optional{packet.length} : std::nullopt;
    if (flow.write_left && !layout.first &&
        (layout.last ? size != *flow.write_left : size >= *flow.write_left)) {
        draft.blame(rules::bad_length, "put {} in a {}, when {} of the Write remained", counted(size, "byte"),
                    draft.title, *flow.write_left);
    }
    if (flow.write_left) {
        flow.write_left =
            size < *flow.write_left && !layout.last ? std::optional{*flow.write_left - size} : std::nullopt;
    }

    // A Read takes a PSN for each packet of its response.
    const std::uint32_t length = layout.kind == Kind::read_request ? packet.length : 0;
    const std::uint32_t least = roce::packets_for(length, flow.mtu.value_or(roce::max_mtu));
    flow.slack = roce::packets_for(length, flow.mtu.value_or(least_mtu)) - least;
    flow.due = packet.psn + least;
    flow.inside = layout.last ? Kind::unknown : layout.kind;
    flow.is_repeating = false;
}

}  // namespace weft::decode
