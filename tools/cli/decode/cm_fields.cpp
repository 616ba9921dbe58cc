// The fields of the connection manager's messages, and what they are for.
#include <algorithm>
#include <bitset>

#include "tools/cli/decode/roce_messages.hpp"

namespace weft::decode {
namespace cm_field {
namespace {

using roce::cm::Type;
using M = roce::cm::Message;

constexpr std::size_t mad_size = sizeof(roce::cm::Mad);
constexpr std::size_t body_at = 24;

constexpr FieldKind mad_class{Layer::cm, "", "Class and method",
                              "A management datagram for the connection manager."};
constexpr FieldKind status{Layer::cm, "", "Status",
                           "For management classes that answer with one. The CM sends zero."};
constexpr FieldKind class_specific{Layer::cm, "", "Class specific", "The CM has no use for it."};
constexpr FieldKind transaction{Layer::cm, "transaction", "Transaction ID",
                                "Ties an answer to its question."};
constexpr FieldKind attribute{Layer::cm, "attribute", "Attribute ID", "The kind of message."};
constexpr FieldKind modifier{Layer::cm, "", "Attribute modifier",
                             "Zero, or a vendor's options for the connection (ECE)."};
constexpr FieldKind service{Layer::cm, "service_id", "Service ID", "rdma_cm's port space and port."};
constexpr FieldKind reserved{Layer::cm, "", "Reserved", "Sent as zero, and not checked."};
constexpr FieldKind header_version{Layer::cm, "", "Header version",
                                   "The version of rdma_cm's header, which opens the private data."};
constexpr FieldKind ip_version{Layer::cm, "", "IP version", "4 or 6, for the two addresses that follow."};
constexpr FieldKind client{Layer::cm, "client", "Source address", "The client's port and address."};
constexpr FieldKind server{Layer::cm, "server", "Destination address",
                           "The server's address. Its port is in the service ID."};
constexpr FieldKind private_data{
    Layer::payload, "private_data", "Private data",
    "For the peer's application. Its size is fixed, and the unused part is zero."};

// The fields that weft's CM reads as numbers, and so knows the places of.
struct Row {
    std::uint32_t M::* member;
    FieldKind kind;
    bool is_hex = false;
};

constexpr auto cm_rows = std::to_array<Row>({
    {&M::local_id, {Layer::cm, "local_id", "Local ID", "The sender's name for this connection."}, true},
    {&M::remote_id, {Layer::cm, "remote_id", "Remote ID", "The receiver's name for this connection."}, true},
    {&M::qp_number, {Layer::cm, "cm_qp", "QP number", "The sender's QP, or in a disconnect the receiver's."}},
    {&M::qkey, {Layer::cm, "cm_qkey", "Q_Key", "For a datagram QP: what senders must quote."}, true},
    {&M::first_psn,
     {Layer::cm, "first_psn", "Starting PSN", "Where one direction's count of packets begins."}},
    {&M::responder_resources,
     {Layer::cm, "responder_resources", "Responder resources",
      "How many of the peer's Reads the sender can have under way: its IRD."}},
    {&M::initiator_depth,
     {Layer::cm, "initiator_depth", "Initiator depth",
      "How many Reads of its own the sender wants under way: its ORD."}},
    {&M::transport_type, {Layer::cm, "transport_type", "Transport type", "0 is RC, and 1 is UC."}},
    {&M::flow_control,
     {Layer::cm, "flow_control", "Flow control", "The sender's ACKs count its posted receives.", "",
      "The sender's ACKs give no count of its posted receives."}},
    {&M::retry_count,
     {Layer::cm, "retry_count", "Retry count", "How often a packet is sent again before its request fails."}},
    {&M::rnr_retry_count,
     {Layer::cm, "rnr_retry_count", "RNR retry count",
      "How often the peer may retry a Send that found no receive. 7 is for ever."}},
    {&M::srq,
     {Layer::cm, "srq", "SRQ", "The sender's QP takes its receives from a shared queue.", "",
      "The sender's QP has a receive queue of its own."}},
    {&M::pkey, {Layer::cm, "cm_pkey", "P_Key", "The connection's partition."}, true},
    {&M::path_mtu,
     {Layer::cm, "path_mtu", "Path MTU", "The largest payload of a packet: 1 is 256 bytes, and 5 is 4096."}},
    {&M::remote_response_timeout,
     {Layer::cm, "remote_response_timeout", "Remote CM timeout",
      "How long the sender waits for an answer, as an exponent."}},
    {&M::local_response_timeout,
     {Layer::cm, "local_response_timeout", "Local CM timeout",
      "How long the sender may take to answer, as an exponent."}},
    {&M::max_cm_retries,
     {Layer::cm, "max_cm_retries", "CM retries", "How often a CM message is sent again."}},
    {&M::local_lid,
     {Layer::cm, "local_lid", "Local LID", "The sender's InfiniBand address. RoCE has no use for it."}},
    {&M::remote_lid,
     {Layer::cm, "remote_lid", "Remote LID", "The receiver's InfiniBand address. RoCE has no use for it."}},
    {&M::info_length,
     {Layer::cm, "info_length", "Information length", "How many bytes of the additional information count."}},
    {&M::traffic_class,
     {Layer::cm, "traffic_class", "Traffic class", "For the IP headers of the connection's packets."}},
    {&M::hop_limit, {Layer::cm, "hop_limit", "Hop limit", "For the IP headers of the connection's packets."}},
    {&M::ack_timeout,
     {Layer::cm, "ack_timeout", "ACK timeout", "How long a packet waits for its ACK, as an exponent."}},
    {&M::ack_delay,
     {Layer::cm, "ack_delay", "ACK delay", "How long the sender may take to acknowledge, as an exponent."}},
    {&M::subject,
     {Layer::cm, "subject", "Message", "What this answers: 0 a request, 1 a reply, 2 something else."}},
    {&M::service_timeout,
     {Layer::cm, "service_timeout", "Service timeout", "How much longer to wait, as an exponent."}},
    {&M::reason, {Layer::cm, "reason", "Reason", "Why a connection is rejected, or a lookup's status."}},
});

enum class Form : std::uint8_t { number, hex, gid, data };

// Any other field of a body. It has `width` bits, from `bit` below the top of byte number `byte`.
struct Other {
    Type type;
    std::size_t byte;
    std::size_t bit;
    std::size_t width;
    FieldKind kind;
    Form form = Form::number;
};

constexpr FieldKind vendor{Layer::cm, "", "Vendor ID",
                           "All or part of the ID of the vendor whose options (ECE) are offered."};
constexpr FieldKind guid{Layer::cm, "guid", "CA GUID", "Names the sender's device."};
constexpr FieldKind eec{Layer::cm, "", "EE context", "For reliable datagrams only."};
constexpr FieldKind information{Layer::cm, "", "Additional information",
                                "More about the reason, if the length says so."};

// InfiniBand, volume 1, chapter 12. Linux has the same tables in include/rdma/ibta_vol1_c12.h.
constexpr auto others = std::to_array<Other>({
    {Type::request, 5, 0, 24, vendor, Form::hex},
    {Type::request, 16, 0, 64, guid, Form::hex},
    {Type::request, 36, 0, 24, eec},
    {Type::request, 40, 0, 24, eec},
    {Type::request,
     50,
     4,
     1,
     {Layer::cm, "", "RDC exists", "The reliable datagram channel exists already.", "",
      "No reliable datagram channel is reused."}},
    {Type::request,
     51,
     5,
     3,
     {Layer::cm, "", "Extended transport", "1 is XRC, and 0 leaves it to the transport type."}},
    {Type::request, 56, 0, 128, {Layer::cm, "local_gid", "Local GID", "The sender's IP address."}, Form::gid},
    {Type::request,
     72,
     0,
     128,
     {Layer::cm, "remote_gid", "Remote GID", "The receiver's IP address."},
     Form::gid},
    {Type::request,
     88,
     0,
     20,
     {Layer::cm, "flow_label", "Flow label", "Keeps the connection's packets on one route."},
     Form::hex},
    {Type::request,
     91,
     2,
     6,
     {Layer::cm, "packet_rate", "Packet rate", "A code for the path's highest speed."}},
    {Type::request,
     94,
     0,
     4,
     {Layer::cm, "service_level", "Service level", "The priority of the connection's packets."}},
    {Type::request,
     94,
     4,
     1,
     {Layer::cm, "subnet_local", "Subnet local", "Both ends are in one InfiniBand subnet.", "",
      "The path may cross routers."}},
    {Type::request,
     96,
     0,
     352,
     {Layer::cm, "", "Alternate path",
      "A second path in the same form, to migrate to. Zeros mean that there is none."},
     Form::data},
    {Type::reject, 12, 0, 576, information, Form::data},
    {Type::reply, 15, 0, 8, vendor, Form::hex},
    {Type::reply, 16, 0, 24, eec},
    {Type::reply, 19, 0, 8, vendor, Form::hex},
    {Type::reply, 23, 0, 8, vendor, Form::hex},
    {Type::reply,
     26,
     5,
     2,
     {Layer::cm, "failover", "Failover accepted",
      "0 accepts the alternate path, if there is one. 1 and 2 refuse it."}},
    {Type::reply, 28, 0, 64, guid, Form::hex},
    {Type::lookup_reply,
     5,
     0,
     8,
     {Layer::cm, "info_length", "Information length", "How many bytes of the additional information count."}},
    {Type::lookup_reply, 6, 0, 16, vendor, Form::hex},
    {Type::lookup_reply, 11, 0, 8, vendor, Form::hex},
    {Type::lookup_reply, 24, 0, 576, information, Form::data},
});

void add(Draft& draft, const FieldKind& kind, Draft::Place place, Form form) {
    const ByteView bytes = draft.bytes.subspan(place.offset, place.length);
    switch (form) {
        case Form::number: return draft.add_number(kind, place);
        case Form::hex: return draft.add_hex(kind, place, draft.number_at(place));
        case Form::gid: return draft.add_text(kind, place, Address::from_bytes(bytes).unmapped().host());
        case Form::data: return draft.add_data(kind, place, bytes);
    }
}

void add_private_data(Draft& draft, const M& message, std::size_t end) {
    ByteView data = message.private_data();
    const bool asks = message.type == Type::request || message.type == Type::lookup_request;
    const std::size_t cut = end - std::min(end, draft.bytes.size());
    const bool has_header = asks && names_a_port(message) && data.size() - cut >= roce::cm::IpHeader::size;
    if (const auto ip = has_header ? roce::cm::IpHeader::parse(data) : std::nullopt) {
        const std::size_t at = end - data.size();
        draft.add_number(header_version, {at, 1});
        draft.add_number(ip_version, Draft::bits(at + 1, 0, 4));
        draft.add_text(client, {at + 2, 18}, ip->source.to_string());
        draft.add_text(server, {at + 20, 16}, ip->destination.host());
        data = data.subspan(ip->size);
    }
    draft.add_data(private_data, {end - data.size(), data.size()}, data.first(data.size() - cut));
}

// The tables leave out only what is reserved.
void add_reserved(Draft& draft, std::size_t offset) {
    std::bitset<8 * mad_size> taken;
    for (const Field& field : draft.fields) {
        if (field.kind->layer == Layer::transport) continue;
        const std::size_t first = 8 * (field.offset - offset) + field.bit;
        const std::size_t width = field.bits != 0 ? field.bits : 8 * field.length;
        for (std::size_t bit = first; bit < first + width; ++bit) taken.set(bit);
    }
    for (std::size_t first = 0, end = 0; first < taken.size(); first = end + 1) {
        for (end = first; end < taken.size() && !taken.test(end);) ++end;
        if (end != first) draft.add_number(reserved, Draft::bits(offset, first, end - first));
    }
}

}  // namespace
}  // namespace cm_field

void add_cm_fields(Draft& draft, const roce::cm::Message& message, std::size_t offset) {
    using namespace cm_field;
    add(draft, mad_class, {offset, 4}, Form::hex);
    draft.add_number(status, {offset + 4, 2});
    draft.add_number(class_specific, {offset + 6, 2});
    draft.add_hex(transaction, {offset + 8, 8}, message.transaction);
    draft.add_number(attribute, {offset + 16, 2}, static_cast<unsigned>(message.type), draft.title);
    add(draft, modifier, {offset + 20, 4}, Form::hex);
    if (const auto at = message.service_offset())
        draft.add_hex(service, {offset + *at, 8}, message.service_id);
    for (const Row& row : cm_rows) {
        if (const auto bits = message.bits_of(row.member))
            add(draft, row.kind, Draft::bits(offset, bits->first, bits->second),
                row.is_hex ? Form::hex : Form::number);
    }
    for (const Other& other : others) {
        if (other.type == message.type)
            add(draft, other.kind, Draft::bits(offset + body_at + other.byte, other.bit, other.width),
                other.form);
    }
    add_private_data(draft, message, offset + mad_size);
    add_reserved(draft, offset);
    std::ranges::stable_sort(draft.fields, {},
                             [](const Field& field) { return 8 * field.offset + field.bit; });
}

}  // namespace weft::decode
