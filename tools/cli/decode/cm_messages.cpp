// Describes the messages of RoCE's connection manager: their titles and summaries.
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
    if (draft.wants_fields()) add_cm_fields(draft, message, offset);
}

}  // namespace weft::decode
