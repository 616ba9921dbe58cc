#include "tools/cli/decode/roce_messages.hpp"

#include "roce/attributes.hpp"
#include "roce/icrc.hpp"
#include "tools/cli/decode/roce_fields.hpp"
#include "tools/cli/decode/rules.hpp"

namespace weft::decode {
namespace {

using roce::Kind;
using roce::Syndrome;

struct Name {
    std::string_view op;
    std::string_view title;
};

Name name_of(const roce::Packet& packet) {
    switch (packet.layout().kind) {
        case Kind::send: return {"send", "Send"};
        case Kind::write: return {"write", "Write"};
        case Kind::read_request: return {"read-request", "Read Request"};
        case Kind::read_response: return {"read-response", "Read Response"};
        case Kind::atomic:
            return {"atomic-request",
                    packet.opcode == roce::Opcode::fetch_add ? "Fetch and Add" : "Compare and Swap"};
        case Kind::atomic_write: return {"atomic-write", "Atomic Write"};
        case Kind::atomic_acknowledge: return {"atomic-response", "Atomic ACK"};
        case Kind::notification: return {"cnp", "Congestion Notification"};
        case Kind::acknowledge:
            if (packet.syndrome.type == Syndrome::Type::ack) return {"ack", "ACK"};
            return {"nak", packet.syndrome.type == Syndrome::Type::rnr_nak ? "RNR NAK" : "NAK"};
        case Kind::unknown: break;
    }
    return {"unknown", "Unknown opcode"};
}

std::string title_of(const roce::Packet& packet) {
    const roce::Layout& layout = packet.layout();
    std::string title = packet.service == roce::Service::uc   ? "UC "
                        : packet.service == roce::Service::ud ? "UD "
                                                              : "";
    title += name_of(packet).title;
    if (layout.kind == Kind::send || layout.kind == Kind::write || layout.kind == Kind::read_response) {
        title += layout.first ? (layout.last ? " Only" : " First") : layout.last ? " Last" : " Middle";
    }
    return title + (layout.immediate ? " with Immediate" : layout.invalidate ? " with Invalidate" : "");
}

std::string meaning_of(Syndrome syndrome) {
    constexpr auto reasons = std::to_array<std::string_view>(
        {"PSN sequence error", "invalid request", "remote access error", "remote operational error"});
    switch (syndrome.type) {
        case Syndrome::Type::ack: return "ACK";
        case Syndrome::Type::rnr_nak:
            return fmt::format("receiver not ready, retry in {} microseconds",
                               roce::rnr_delay(syndrome.value) / std::chrono::microseconds{1});
        case Syndrome::Type::nak:
            if (syndrome.value < reasons.size()) return std::string{reasons.at(syndrome.value)};
    }
    return "reserved syndrome";
}

// Each side's responses carry the other's PSNs, so they are kept apart from its requests.
Transfer::Name transfer_name(const roce::Packet& packet, bool is_response) {
    return {is_response ? 1U : 0U, value_of(packet.psn), 0};
}

std::optional<Operation> operation_of(Kind kind) {
    switch (kind) {
        case Kind::send: return Operation::send;
        case Kind::write:
        case Kind::atomic_write: return Operation::write;
        case Kind::read_request:
        case Kind::read_response: return Operation::read;
        case Kind::atomic:
        case Kind::atomic_acknowledge: return Operation::atomic;
        default: return std::nullopt;
    }
}

Transfer transfer_of(const roce::Packet& packet) {
    const roce::Layout& layout = packet.layout();
    Transfer transfer{.operation = operation_of(layout.kind)};
    if (!transfer.operation) return transfer;
    transfer.is_response = layout.is_response();
    transfer.may_continue = layout.kind == Kind::read_response && !layout.first;
    transfer.is_last = layout.last || layout.kind == Kind::atomic_acknowledge;
    if (layout.deth) {
        transfer.datagram_qp = packet.destination_qp;
    } else {
        transfer.name = transfer_name(packet, transfer.is_response);
    }
    if (layout.is_query()) transfer.awaits = transfer_name(packet, true);
    return transfer;
}

void describe_nak(Draft& draft, const roce::Packet& packet) {
    draft.say("{}", meaning_of(packet.syndrome));
    const std::uint32_t psn = value_of(packet.psn);
    if (packet.syndrome.type == Syndrome::Type::rnr_nak) {
        draft.blame(rules::nak, "had no receive posted for PSN {}", psn);
    } else if (packet.syndrome == Syndrome::of(roce::Nak::sequence)) {
        draft.remark(rules::nak, fmt::format("PSN {} did not reach {} in its turn", psn, the_sender));
    } else if (packet.syndrome == Syndrome::of(roce::Nak::operation)) {
        draft.blame(rules::nak, "failed at PSN {} for a reason of its own", psn);
    } else {
        draft.remark(rules::nak,
                     fmt::format("{} refused what {} sent with PSN {}", the_sender, the_receiver, psn),
                     1 - draft.sender);
        draft.transfer.accuses = transfer_name(packet, false);
    }
}

void add_base_fields(Draft& draft, const roce::Packet& packet) {
    draft.add_number(ib::opcode, {0, 1}, load_be<std::uint8_t>(draft.bytes, 0), draft.title);
    draft.add_number(ib::solicited, Draft::bits(1, 0, 1));
    draft.add_number(ib::migrated, Draft::bits(1, 1, 1));
    draft.add_number(ib::pad_count, Draft::bits(1, 2, 2));
    draft.add_number(ib::version, Draft::bits(1, 4, 4));
    draft.add_hex(ib::pkey, {2, 2}, packet.pkey);
    draft.add_number(ib::fecn, Draft::bits(4, 0, 1));
    draft.add_number(ib::becn, Draft::bits(4, 1, 1));
    draft.add_number(ib::reserved, Draft::bits(4, 2, 6));
    draft.add_number(ib::qp, {5, 3}, packet.destination_qp);
    draft.add_number(ib::ack_request, Draft::bits(8, 0, 1));
    draft.add_number(ib::reserved, Draft::bits(8, 1, 7));
    draft.add_number(ib::psn, {9, 3}, value_of(packet.psn));
}

// The counts run 0, 1, 2, 3, 4, 6, 8, 12 and so on, doubling with every second code.
std::string credits_of(unsigned code) {
    if (code == Syndrome::no_credit_count) return "no count";
    return counted(code < 2 ? code : (2U + code % 2) << (code / 2 - 1), "receive");
}

void add_syndrome_fields(Draft& draft, std::size_t at, Syndrome syndrome) {
    if (!draft.wants_fields()) return;
    draft.add_number(ib::syndrome, {at, 1}, load_be<std::uint8_t>(draft.bytes, at), meaning_of(syndrome));
    draft.add_number(ib::reserved, Draft::bits(at, 0, 1));
    draft.add_number(ib::ack_type, Draft::bits(at, 1, 2));
    const Draft::Place low = Draft::bits(at, 3, 5);
    if (syndrome.type == Syndrome::Type::ack) {
        draft.add_number(ib::credits, low, syndrome.value, credits_of(syndrome.value));
    } else {
        draft.add_number(syndrome.type == Syndrome::Type::rnr_nak ? ib::rnr_timer : ib::nak_code, low);
    }
}

void add_extension_fields(Draft& draft, const roce::Packet& packet) {
    const roce::Layout& layout = packet.layout();
    std::size_t offset = roce::Packet::bth_size;
    const auto next = [&](std::size_t length) {
        return Draft::Place{std::exchange(offset, offset + length), length};
    };
    if (layout.deth) {
        draft.add_hex(ib::qkey, next(4), packet.qkey);
        draft.add_number(ib::reserved, next(1));
        draft.add_number(ib::source_qp, next(3), packet.source_qp);
    }
    if (layout.reth || layout.atomic_eth) {
        draft.add_hex(ib::iova, next(8), number(packet.iova));
        draft.add_hex(ib::rkey, next(4), number(packet.key));
    }
    if (layout.reth) draft.add_number(ib::dma_length, next(4), packet.length);
    if (layout.atomic_eth) {
        draft.add_hex(ib::operand, next(8), packet.swap_or_add);
        draft.add_hex(ib::compare, next(8), packet.compare);
    }
    if (layout.aeth) {
        add_syndrome_fields(draft, next(1).offset, packet.syndrome);
        draft.add_number(ib::msn, next(3), packet.msn);
    }
    if (layout.atomic_ack_eth) draft.add_hex(ib::original, next(8), packet.original);
    if (layout.immediate) draft.add_hex(ib::immediate, next(4), packet.immediate_or_key);
    if (layout.invalidate) draft.add_hex(ib::invalidate, next(4), packet.immediate_or_key);
    const Draft::Place rest = next(layout.header_size() - offset);  // Only a CNP has any.
    draft.add_data(ib::reserved, rest, draft.bytes.subspan(rest.offset, rest.length));
}

void summarise(Draft& draft, const roce::Packet& packet) {
    const roce::Layout& layout = packet.layout();
    const auto target = [&] {
        return fmt::format("rkey {:#x} at {:#x}", number(packet.key), number(packet.iova));
    };
    const std::size_t size = packet.payload.size();
    if (layout.kind == Kind::read_request) {
        draft.say("{} from {}", counted(packet.length, "byte"), target());
    } else if (layout.reth && layout.last) {
        draft.say("{} to {}", counted(size, "byte"), target());
    } else if (layout.reth) {
        draft.say("{} of {} to {}", size, counted(packet.length, "byte"), target());
    } else if (layout.atomic_eth) {
        draft.say("{} in {}",
                  packet.opcode == roce::Opcode::fetch_add
                      ? fmt::format("add {}", packet.swap_or_add)
                      : fmt::format("swap {} for {}", packet.compare, packet.swap_or_add),
                  target());
    } else if (layout.atomic_ack_eth) {
        draft.say("the value was {}", packet.original);
    } else if (layout.kind != Kind::acknowledge && layout.kind != Kind::notification) {
        draft.say("{}", counted(size, "byte"));
    }
    if (layout.aeth && packet.syndrome.type != Syndrome::Type::ack) describe_nak(draft, packet);
    if (layout.immediate) draft.say("value {:#x}", packet.immediate_or_key);
    if (layout.invalidate) draft.say("invalidates rkey {:#x}", packet.immediate_or_key);
    if (packet.solicited) draft.say("solicited");
    draft.say("QP {}", packet.destination_qp);
    if (layout.kind != Kind::notification) draft.say("PSN {}", value_of(packet.psn));
}

void check(Draft& draft, const roce::Packet& packet) {
    const roce::Layout& layout = packet.layout();
    const std::size_t size = packet.payload.size();
    const bool is_bare = layout.kind == Kind::read_request || layout.kind == Kind::atomic ||
                         layout.kind == Kind::acknowledge || layout.kind == Kind::atomic_acknowledge;
    if (is_bare && size != 0)
        draft.blame(rules::bad_length, "added {} to a packet that has no payload", counted(size, "byte"));
    if (layout.kind == Kind::write && layout.reth &&
        (layout.last ? size != packet.length : size >= packet.length)) {
        draft.blame(rules::bad_length, "announced a Write of {}, and put {} in a {}",
                    counted(packet.length, "byte"), size, draft.title);
    }
    if (layout.atomic_eth && number(packet.iova) % 8 != 0) {
        draft.blame(rules::misaligned_roce_atomic, "named an address that is not a multiple of 8");
    }
}

bool shows_icrc(const Draft& draft) {
    return draft.bytes.size() == draft.size && draft.size >= roce::Packet::bth_size + roce::icrc_size;
}

void describe_icrc(Draft& draft) {
    if (!shows_icrc(draft)) return;
    const std::size_t at = draft.size - roce::icrc_size;
    if (draft.wants_fields()) {
        draft.add_text(
            ib::icrc, {at, roce::icrc_size},
            fmt::format("{:#010x} ({})", load_be<std::uint32_t>(draft.bytes, at), name_of(*draft.crc)));
    }
    if (draft.crc != Crc::bad) return;
    // Any other fault may be the same damage.
    draft.findings.clear();
    draft.transfer = {};
    draft.blame(rules::bad_icrc, "sent a wrong ICRC, or the packet was damaged on its way");
}

}  // namespace

void describe_packet(Draft& draft, const roce::Packet& packet,
                     const std::optional<roce::cm::Message>& message) {
    draft.op = name_of(packet).op;
    draft.title = title_of(packet);
    add_base_fields(draft, packet);
    add_extension_fields(draft, packet);

    const std::size_t payload_at = packet.layout().header_size();
    const std::size_t pad_at = payload_at + packet.payload.size();
    const auto add_data = [&](const FieldKind& kind, std::size_t from, std::size_t to) {
        const ByteView captured = draft.bytes.first(std::min(to, draft.bytes.size()));
        draft.add_data(kind, {from, to - from}, captured.subspan(std::min(from, captured.size())));
    };
    if (message) {
        describe_cm(draft, *message, payload_at);
    } else {
        draft.transfer = transfer_of(packet);
        draft.payload_size = packet.payload.size();
        add_data(ib::data, payload_at, pad_at);
        summarise(draft, packet);
        check(draft, packet);
    }
    add_data(ib::pad, pad_at, draft.size - roce::icrc_size);
    describe_icrc(draft);
}

void describe_unreadable(Draft& draft, std::optional<roce::Counter> fault, bool may_be_batch) {
    // weft's parser refuses the services that weft lacks, such as XRC, as it does a wrong version.
    const bool has_version_0 = draft.bytes.size() > 1 && (load_be<std::uint8_t>(draft.bytes, 1) & 0xf) == 0;
    const bool is_foreign = fault == roce::Counter::bad_header && has_version_0;
    const bool is_batch = fault == roce::Counter::bad_length && may_be_batch;
    draft.op = fault && !is_foreign && !is_batch ? "invalid" : "unknown";
    draft.title = "RoCEv2 packet";
    draft.say("{}", counted(draft.size, "byte"));
    const std::size_t size = draft.size - (shows_icrc(draft) ? roce::icrc_size : 0);
    draft.add_data(ib::unknown, {0, size}, draft.bytes.first(std::min(size, draft.bytes.size())));
    if (!fault) {
        draft.say("headers not captured");
    } else if (is_batch) {
        draft.say("perhaps a batch of packets");
    } else if (is_foreign) {
        draft.say("unknown opcode {:#04x}", load_be<std::uint8_t>(draft.bytes, 0));
    } else if (fault == roce::Counter::bad_header) {
        draft.blame(rules::bad_packet, "named a transport version other than 0");
    } else {
        draft.blame(rules::bad_length, "sent a packet whose size does not suit its headers");
    }
    describe_icrc(draft);
}

}  // namespace weft::decode
