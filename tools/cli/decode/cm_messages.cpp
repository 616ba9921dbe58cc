// Describes the messages of RoCE's connection manager: their titles, summaries and fields.
#include <algorithm>

#include "tools/cli/decode/roce_messages.hpp"

namespace weft::decode {
namespace {

using roce::cm::Reason;
using roce::cm::Type;
using M = roce::cm::Message;

struct CmName {
    std::string_view op;
    std::string_view title;
};

// The names are in the order of `Type`, from `Type::request` on.
constexpr auto cm_names = std::to_array<CmName>({
    {"cm-request", "CM Request"},
    {"cm-wait", "CM Wait"},
    {"cm-reject", "CM Reject"},
    {"cm-reply", "CM Reply"},
    {"cm-ready", "CM Ready"},
    {"cm-disconnect-request", "CM Disconnect Request"},
    {"cm-disconnect-reply", "CM Disconnect Reply"},
    {"cm-lookup-request", "CM Lookup Request"},
    {"cm-lookup-reply", "CM Lookup Reply"},
});

constexpr FieldKind mad_class{Layer::cm, "", "Class and method",
                              "A management datagram for the connection manager."};
constexpr FieldKind transaction{Layer::cm, "transaction", "Transaction ID",
                                "Ties an answer to its question."};
constexpr FieldKind attribute{Layer::cm, "attribute", "Attribute ID", "The kind of message."};
constexpr FieldKind service{Layer::cm, "service_id", "Service ID", "rdma_cm's port space and port."};
constexpr FieldKind client{Layer::cm, "client", "Source address",
                           "rdma_cm's header: the client's address and port, and the server's address."};
constexpr FieldKind private_data{
    Layer::payload, "private_data", "Private data",
    "For the peer's application. Its size is fixed, and the unused part is zero."};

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
     {Layer::cm, "flow_control", "Flow control", "The sender's ACKs count its posted receives."}},
    {&M::retry_count,
     {Layer::cm, "retry_count", "Retry count", "How often a packet is sent again before its request fails."}},
    {&M::rnr_retry_count,
     {Layer::cm, "rnr_retry_count", "RNR retry count",
      "How often the peer may retry a Send that found no receive. 7 is for ever."}},
    {&M::srq, {Layer::cm, "srq", "SRQ", "The sender's QP takes its receives from a shared queue."}},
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

std::string_view name_of(Reason reason) {
    switch (reason) {
        case Reason::no_resources: return "no resources";
        case Reason::timeout: return "timeout";
        case Reason::unsupported: return "unsupported request";
        case Reason::invalid_communication_id: return "invalid communication ID";
        case Reason::invalid_service_id: return "nobody listens on that port";
        case Reason::invalid_transport_type: return "invalid transport type";
        case Reason::stale_connection: return "stale connection";
        case Reason::invalid_gid: return "invalid GID";
        case Reason::invalid_mtu: return "invalid path MTU";
        case Reason::vendor_option_not_supported: return "vendor option not supported";
        case Reason::consumer: return "the application refused";
    }
    return "another reason";
}

// rdma_cm's service IDs are 0x00000000 01 SPACE PORT.
bool names_a_port(const M& message) { return message.service_id >> 24 == 1; }

void summarise(Draft& draft, const M& message) {
    if (message.type == Type::request || message.type == Type::lookup_request) {
        if (names_a_port(message)) {
            draft.say("port {}", message.service_id & 0xffff);
        } else {
            draft.say("service {:#x}", message.service_id);
        }
    }
    if (message.type == Type::request || message.type == Type::reply) {
        draft.say("QP {}, first PSN {}, IRD {}, ORD {}", message.qp_number, message.first_psn,
                  message.responder_resources, message.initiator_depth);
    }
    if (message.type == Type::request) draft.say("MTU {}", 128U << message.path_mtu);
    if (message.type == Type::reject) {
        draft.say("{} (reason {})", name_of(static_cast<Reason>(message.reason)), message.reason);
    }
    if (message.type == Type::lookup_reply) {
        draft.say("status {}, QP {}, Q_Key {:#x}", message.reason, message.qp_number, message.qkey);
    }
}

}  // namespace

void describe_cm(Draft& draft, const M& message, std::size_t offset) {
    const CmName& name =
        cm_names.at(static_cast<std::size_t>(message.type) - static_cast<std::size_t>(Type::request));
    draft.op = name.op;
    draft.title = name.title;
    summarise(draft, message);
    if (!draft.wants_fields()) return;

    draft.add_hex(mad_class, {offset, 4}, load_be<std::uint32_t>(draft.bytes, offset));
    draft.add_hex(transaction, {offset + 8, 8}, message.transaction);
    draft.add_number(attribute, {offset + 16, 2}, static_cast<unsigned>(message.type), name.title);
    if (const auto at = message.service_offset())
        draft.add_hex(service, {offset + *at, 8}, message.service_id);
    for (const Row& row : cm_rows) {
        const auto bytes = message.bytes_of(row.member);
        if (!bytes) continue;
        const Draft::Place place{offset + bytes->first, bytes->second};
        if (row.is_hex) {
            draft.add_hex(row.kind, place, message.*row.member);
        } else {
            draft.add_number(row.kind, place, message.*row.member);
        }
    }

    ByteView data = message.private_data();
    const std::size_t end = offset + sizeof(roce::cm::Mad);
    const bool asks = message.type == Type::request || message.type == Type::lookup_request;
    const std::size_t cut = end - std::min(end, draft.bytes.size());
    const bool has_header = asks && names_a_port(message) && data.size() - cut >= roce::cm::IpHeader::size;
    if (const auto ip = has_header ? roce::cm::IpHeader::parse(data) : std::nullopt) {
        draft.add_text(client, {end - data.size(), ip->size}, ip->source.to_string());
        data = data.subspan(ip->size);
    }
    draft.add_data(private_data, {end - data.size(), data.size()}, data.first(data.size() - cut));
    std::ranges::stable_sort(draft.fields, {}, &Field::offset);
}

}  // namespace weft::decode
