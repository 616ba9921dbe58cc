#include "tools/cli/decode/iwarp_messages.hpp"

#include "mpa/crc32c.hpp"
#include "tools/cli/decode/iwarp_fields.hpp"
#include "tools/cli/decode/rules.hpp"

namespace weft::decode {
namespace {

namespace field = iwarp_field;
using rdmap::Header;
using rdmap::Opcode;

constexpr std::size_t ddp_at = mpa::length_size;
constexpr std::size_t body_at = ddp_at + Header::untagged_size;

std::string names_of(RtrSet types) {
    std::string names;
    for (const auto& [offered, name] :
         {std::pair{types.send, "Send"}, {types.write, "Write"}, {types.read, "Read"}}) {
        if (offered) names += fmt::format("{}{}", names.empty() ? "" : " or ", name);
    }
    return names.empty() ? "none" : names;
}

void describe_enhanced(Draft& draft, const mpa::Enhanced& enhanced) {
    constexpr std::size_t at = mpa::SetupFrame::header_size;
    const auto add_depth = [&](const FieldKind& kind, std::size_t offset, std::uint16_t depth) {
        const bool open = depth == mpa::Enhanced::not_negotiated;
        draft.add_number(kind, Draft::bits(offset, 2, 14), depth, open ? "not negotiated" : "");
        draft.say("{} {}", kind.name, open ? "not negotiated" : std::to_string(depth));
    };
    draft.add_number(field::peer_to_peer, Draft::bits(at, 0, 1));
    if (enhanced.peer_to_peer) draft.add_text(field::rtr, {at, 3}, names_of(enhanced.rtr));
    draft.add_number(field::rtr_send, Draft::bits(at, 1, 1));
    add_depth(field::ird, at, enhanced.ird);
    draft.add_number(field::rtr_write, Draft::bits(at, 16, 1));
    draft.add_number(field::rtr_read, Draft::bits(at, 17, 1));
    add_depth(field::ord, at + 2, enhanced.ord);
    if (enhanced.peer_to_peer) {
        draft.say("peer to peer (RTR: {})", names_of(enhanced.rtr));
    } else if ((load_be<std::uint32_t>(draft.bytes, at) & 0x4000'c000) != 0) {
        draft.blame(rules::bad_rtr, "named a ready-to-receive type without asking for peer-to-peer mode");
    }
}

std::string_view op_of(Opcode opcode) {
    switch (opcode) {
        case Opcode::write: return "write";
        case Opcode::read_request: return "read-request";
        case Opcode::read_response: return "read-response";
        case Opcode::send:
        case Opcode::send_invalidate:
        case Opcode::send_solicited:
        case Opcode::send_solicited_invalidate: return "send";
        case Opcode::terminate: return "terminate";
        case Opcode::immediate:
        case Opcode::immediate_solicited: return "immediate";
        case Opcode::atomic_request: return "atomic-request";
        case Opcode::atomic_response: return "atomic-response";
    }
    return "invalid";
}

// The first number of a name says what the other two are.
enum NameKind : std::uint8_t { tagged_place, atomic_identifier, first_queue };

Transfer::Name transfer_name(const Header& header) {
    if (header.tagged) return {tagged_place, number(header.stag), number(header.tagged_offset)};
    return {first_queue + static_cast<std::uint64_t>(header.queue), static_cast<std::uint32_t>(header.msn),
            header.message_offset};
}

Transfer transfer_of(const Header& header) {
    Transfer transfer{
        .is_response = header.opcode == Opcode::read_response || header.opcode == Opcode::atomic_response,
        .may_continue = header.tagged,
        .is_last = header.last,
        .name = transfer_name(header)};
    const std::string_view op = op_of(header.opcode);
    for (std::size_t i = 0; i < operation_names.size(); ++i) {
        if (op.starts_with(operation_names.at(i))) transfer.operation = static_cast<Operation>(i);
    }
    return transfer;
}

void add_header_fields(Draft& draft, const Header& header, ByteView ulpdu) {
    const unsigned control = load_be<std::uint16_t>(ulpdu, 0);
    draft.add_number(field::tagged, Draft::bits(ddp_at, 0, 1), header.tagged);
    draft.add_number(field::last, Draft::bits(ddp_at, 1, 1), header.last);
    draft.add_number(field::ddp_reserved, Draft::bits(ddp_at, 2, 4), control >> 10 & 0xf);
    draft.add_number(field::ddp_version, Draft::bits(ddp_at, 6, 2), header.ddp_version);
    draft.add_number(field::rdmap_version, Draft::bits(ddp_at, 8, 2), header.rdmap_version);
    draft.add_number(field::rdmap_reserved, Draft::bits(ddp_at, 10, 2), control >> 4 & 3);
    draft.add_number(field::opcode, Draft::bits(ddp_at, 12, 4), static_cast<unsigned>(header.opcode),
                     name_of(header.opcode));
    if (header.tagged) {
        draft.add_hex(field::stag, {ddp_at + 2, 4}, number(header.stag));
        draft.add_hex(field::tagged_offset, {ddp_at + 6, 8}, number(header.tagged_offset));
        return;
    }
    draft.add_hex(invalidates(header.opcode) ? field::invalidate_stag : field::reserved, {ddp_at + 2, 4},
                  number(header.stag));
    draft.add_number(field::queue, {ddp_at + 6, 4}, static_cast<std::uint32_t>(header.queue));
    draft.add_number(field::msn, {ddp_at + 10, 4}, static_cast<std::uint32_t>(header.msn));
    draft.add_number(field::message_offset, {ddp_at + 14, 4}, header.message_offset);
}

bool check_header(Draft& draft, const Header& header, ByteView ulpdu) {
    if (const auto sound = header.check(); !sound) {
        draft.blame(layer_of(sound.error()) == 1 ? rules::bad_ddp_header : rules::bad_rdmap_header,
                    "sent a header that calls for a Terminate: {}", describe(sound.error()));
        return false;
    }
    if ((load_be<std::uint8_t>(ulpdu, 0) & 0x3c) != 0)
        draft.blame(rules::ddp_reserved, "set reserved bits of DDP");
    if ((load_be<std::uint8_t>(ulpdu, 1) & 0x30) != 0) {
        draft.blame(rules::rdmap_reserved, "set reserved bits of RDMAP");
    }
    if (!header.tagged && !invalidates(header.opcode) && number(header.stag) != 0) {
        draft.blame(rules::rdmap_reserved, "put {:#x} in the Invalidate STag field of a {}",
                    number(header.stag), name_of(header.opcode));
    }
    return true;
}

void describe_read_request(Draft& draft, const rdmap::ReadRequest& read) {
    draft.transfer.awaits = {tagged_place, number(read.sink_stag), number(read.sink_offset)};
    draft.add_hex(field::sink_stag, {body_at, 4}, number(read.sink_stag));
    draft.add_hex(field::sink_offset, {body_at + 4, 8}, number(read.sink_offset));
    draft.add_number(field::read_length, {body_at + 12, 4}, read.length);
    draft.add_hex(field::source_stag, {body_at + 16, 4}, number(read.source_stag));
    draft.add_hex(field::source_offset, {body_at + 20, 8}, number(read.source_offset));
    draft.say("{} from STag {:#x} at {:#x} to STag {:#x} at {:#x}", counted(read.length, "byte"),
              number(read.source_stag), number(read.source_offset), number(read.sink_stag),
              number(read.sink_offset));
    if (wraps(read.source_offset, read.length) || wraps(read.sink_offset, read.length)) {
        draft.blame(rules::offset_wraps, "asked for a range that goes beyond the last offset");
    }
}

void describe_atomic_request(Draft& draft, const rdmap::AtomicRequest& atomic) {
    const AtomicOperation& operation = atomic.operation;
    draft.transfer.awaits = {atomic_identifier, atomic.identifier, 0};
    draft.add_number(field::atomic_code, {body_at, 4}, operation.is_swap ? 2 : 0,
                     operation.is_swap ? "CmpSwap" : "FetchAdd");
    draft.add_number(field::identifier, {body_at + 4, 4}, atomic.identifier);
    draft.add_hex(field::atomic_stag, {body_at + 8, 4}, number(atomic.stag));
    draft.add_hex(field::atomic_offset, {body_at + 12, 8}, number(atomic.offset));
    draft.add_hex(field::operand, {body_at + 20, 8}, operation.operand);
    draft.add_hex(field::operand_mask, {body_at + 28, 8}, operation.mask);
    draft.add_hex(field::compare, {body_at + 36, 8}, operation.compare);
    draft.add_hex(field::compare_mask, {body_at + 44, 8}, operation.compare_mask);
    draft.say("{} in STag {:#x} at {:#x}",
              operation.is_swap ? fmt::format("swap {} for {}", operation.compare, operation.operand)
                                : fmt::format("add {}", operation.operand),
              number(atomic.stag), number(atomic.offset));
    if (number(atomic.offset) % AtomicOperation::size != 0) {
        draft.blame(rules::misaligned_atomic, "named an offset that is not a multiple of 8");
    }
}

void describe_terminate(Draft& draft, ByteView body) {
    using rdmap::Fault;
    const auto terminate = rdmap::Terminate::parse_any_dialect(body);
    const Fault fault = terminate.fault;
    const bool is_mirrored = terminate != rdmap::Terminate::parse(body);
    draft.add_number(field::error_layer, Draft::bits(body_at, is_mirrored ? 4 : 0, 4), layer_of(fault));
    draft.add_number(field::error_type, Draft::bits(body_at, is_mirrored ? 0 : 4, 4), type_of(fault));
    draft.add_number(field::error_code, {body_at + 1, 1}, code_of(fault));
    draft.add_hex(field::quoted_parts, {body_at + 2, 2}, load_be<std::uint16_t>(body, 2));
    draft.add_data(field::quoted, {body_at + 4, body.size() - 4}, body.subspan(4));
    draft.say("{}", terminate.describe());

    if (fault == Fault::local_catastrophic || fault == Fault::ddp_catastrophic ||
        fault == Fault::mpa_catastrophic) {
        draft.blame(rules::terminated, "ended the stream for a reason of its own");
    } else {
        draft.remark(rules::terminated,
                     fmt::format("{} ended the stream because of what {} sent", the_sender, the_receiver),
                     1 - draft.sender);
        if (terminate.header) draft.transfer.accuses = transfer_name(*terminate.header);
    }
    if (is_mirrored) {
        draft.blame(rules::mirrored_terminate,
                    "laid the Terminate's bit fields out backwards, as Linux siw does");
    }
}

// Returns false if the body is wrong.
bool describe_body(Draft& draft, DdpSegment& segment, ByteView body) {
    const auto refuse = [&](const Rule& rule, std::string_view due) {
        draft.blame(rule, "sent a body of {}, where {} are due", counted(body.size(), "byte"), due);
        return false;
    };
    switch (segment.header.opcode) {
        case Opcode::read_request: {
            const auto read = rdmap::ReadRequest::parse(body);
            if (!read) return refuse(rules::bad_read_request, "28");
            describe_read_request(draft, segment.body.emplace<rdmap::ReadRequest>(*read));
            return true;
        }
        case Opcode::atomic_request: {
            const auto atomic = rdmap::AtomicRequest::parse(body);
            if (!atomic) return refuse(rules::bad_atomic, "52 with operation 0 or 2");
            describe_atomic_request(draft, segment.body.emplace<rdmap::AtomicRequest>(*atomic));
            return true;
        }
        case Opcode::atomic_response: {
            const auto response = rdmap::AtomicResponse::parse(body);
            if (!response) return refuse(rules::bad_atomic, "12");
            segment.body = *response;
            draft.transfer.name = {atomic_identifier, response->identifier, 0};
            draft.add_number(field::identifier, {body_at, 4}, response->identifier);
            draft.add_hex(field::original, {body_at + 4, 8}, response->original);
            draft.say("the value was {}", response->original);
            return true;
        }
        case Opcode::terminate:
            if (body.size() < 4) return refuse(rules::bad_terminate, "at least 4");
            describe_terminate(draft, body);
            return true;
        default: {
            const auto immediate = rdmap::ImmediateData::parse(body);
            if (!immediate) return refuse(rules::bad_immediate, "8");
            draft.add_hex(field::immediate, {body_at, body.size()}, load_be<std::uint64_t>(body, 0));
            draft.say("value {:#x}", immediate->value);
            return true;
        }
    }
}

std::optional<DdpSegment> describe_ulpdu(Draft& draft, const Fpdu& fpdu) {
    const ByteView ulpdu = fpdu.ulpdu();
    const auto header = Header::parse(ulpdu);
    if (!header) {
        const bool is_cut = ulpdu.size() < fpdu.ulpdu_size();
        draft.op = is_cut ? "unknown" : "invalid";
        draft.title = "FPDU";
        draft.say("{}{}", counted(fpdu.ulpdu_size(), "byte"), is_cut ? ", header not captured" : "");
        draft.add_data(field::unknown, {ddp_at, fpdu.ulpdu_size()}, ulpdu);
        if (!is_cut) draft.blame(rules::short_segment, "sent a ULPDU that is shorter than a DDP header");
        return std::nullopt;
    }
    draft.op = op_of(header->opcode);
    draft.title = draft.op == "invalid" ? fmt::format("Opcode {}", static_cast<unsigned>(header->opcode))
                                        : std::string{name_of(header->opcode)};
    draft.transfer = transfer_of(*header);
    add_header_fields(draft, *header, ulpdu);
    const bool is_sound = check_header(draft, *header, ulpdu);

    DdpSegment segment{*header, fpdu.ulpdu_size() - header->size()};
    const ByteView body = ulpdu.subspan(header->size());
    const bool is_data = header->tagged || draft.op == "send";
    const bool is_whole = header->last && header->message_offset == 0 && body.size() == segment.size;
    if (is_data || !is_sound || !is_whole || !describe_body(draft, segment, body)) {
        if (is_data) draft.payload_size = segment.size;
        draft.add_data(is_data ? field::data : field::unknown, {ddp_at + header->size(), segment.size}, body);
        draft.say("{}", counted(segment.size, "byte"));
    }
    if (header->tagged) {
        draft.summary +=
            fmt::format(" to STag {:#x} at {:#x}", number(header->stag), number(header->tagged_offset));
    } else {
        if (header->message_offset != 0) draft.say("at offset {}", header->message_offset);
        if (header->opcode != Opcode::terminate) draft.say("MSN {}", static_cast<std::uint32_t>(header->msn));
        if (invalidates(header->opcode)) draft.say("invalidates STag {:#x}", number(header->stag));
    }
    if (!header->last) draft.say("more follows");
    return is_sound ? std::optional{segment} : std::nullopt;
}

void describe_trailer(Draft& draft, const Fpdu& fpdu) {
    const ByteView trailer = fpdu.plain.subspan(ddp_at + fpdu.ulpdu_size());
    const ByteView pad = trailer.first(trailer.size() - mpa::crc_size);
    const std::size_t pad_at = ddp_at + fpdu.ulpdu_size();
    draft.add_data(field::pad, {pad_at, pad.size()}, pad);
    if (std::ranges::any_of(pad, [](std::byte byte) { return byte != std::byte{0}; })) {
        draft.blame(rules::bad_pad, "padded the FPDU with bytes other than zero");
    }
    const auto carried = load_be<std::uint32_t>(trailer, pad.size());
    if (draft.wants_fields()) {
        draft.add_text(field::crc, {pad_at + pad.size(), mpa::crc_size},
                       fmt::format("{:#010x} ({})", carried, name_of(fpdu.crc)));
    }
    if (fpdu.crc != Crc::bad) return;
    // Any other fault may be the same damage.
    draft.findings.clear();
    draft.transfer = {};
    const auto due = mpa::Crc32c{}.add(fpdu.wire.first(fpdu.size - mpa::crc_size)).field();
    draft.blame(rules::bad_crc, "sent CRC {:#010x} where {:#010x} is due, or the FPDU was damaged on its way",
                carried, load_be<std::uint32_t>(due, 0));
}

// Moves the fields, which were placed as if there were no markers, and adds the markers.
void describe_markers(Draft& draft, const Fpdu& fpdu, std::uint64_t position) {
    const std::size_t first = mpa::distance_to_marker(position);
    const auto on_wire = [&](std::size_t offset) { return mpa::marked_offset(offset, position); };
    for (Field& each : draft.fields) {
        each.length = on_wire(each.offset + each.length - 1) + 1 - on_wire(each.offset);
        each.offset = on_wire(each.offset);
    }
    bool must_blame = fpdu.has_bad_marker;
    std::size_t count = 0;
    for (std::size_t at = first; at < fpdu.size; at += mpa::marker_interval, ++count) {
        if (at + mpa::marker_size > fpdu.wire.size()) continue;
        const std::size_t pointer = load_be<std::uint16_t>(fpdu.wire, at + 2);
        const std::size_t due = at == 0 ? 0 : at - on_wire(0);
        draft.add_number(field::marker, {at, mpa::marker_size}, pointer);
        if ((pointer & ~std::size_t{3}) != due && std::exchange(must_blame, false)) {
            draft.blame(rules::bad_marker, "put {} in the marker at byte {}, where {} is due", pointer, at,
                        due);
        }
    }
    if (count != 0) draft.say("{}", counted(count, "marker"));
}

}  // namespace

void describe_setup(Draft& draft, const mpa::SetupFrame& frame) {
    const bool is_request = frame.kind == mpa::SetupFrame::Kind::request;
    draft.op = is_request ? "mpa-request" : "mpa-reply";
    draft.title = is_request ? "MPA Request" : "MPA Reply";
    if (frame.rejected) draft.say("rejected");
    draft.say("revision {}, CRC {}, markers {}", frame.revision, frame.crc ? "on" : "off",
              frame.markers ? "on" : "off");

    const unsigned flags = load_be<std::uint8_t>(draft.bytes, 16);
    draft.add_text(field::key, {0, 16}, is_request ? "\"MPA ID Req Frame\"" : "\"MPA ID Rep Frame\"");
    draft.add_number(field::wants_markers, Draft::bits(16, 0, 1), frame.markers);
    draft.add_number(field::wants_crc, Draft::bits(16, 1, 1), frame.crc);
    draft.add_number(field::rejected, Draft::bits(16, 2, 1));
    if (frame.revision >= 2) draft.add_number(field::enhanced, Draft::bits(16, 3, 1));
    draft.add_number(field::mpa_reserved,
                     frame.revision >= 2 ? Draft::bits(16, 4, 4) : Draft::bits(16, 3, 5));
    draft.add_number(field::revision, {17, 1}, frame.revision);
    draft.add_number(field::private_length, {18, 2}, draft.size - mpa::SetupFrame::header_size);
    if (frame.enhanced) describe_enhanced(draft, *frame.enhanced);

    draft.payload_size = frame.private_data.size();
    const std::size_t data_at = draft.size - draft.payload_size;
    draft.add_data(field::private_data, {data_at, draft.payload_size},
                   draft.bytes.subspan(std::min(data_at, draft.bytes.size())));
    if (draft.payload_size != 0) draft.say("{} of private data", counted(draft.payload_size, "byte"));

    if (frame.revision != 1 && frame.revision != 2) {
        draft.blame(rules::bad_revision, "named revision {}, and only 1 and 2 exist", frame.revision);
    }
    if (const unsigned reserved =
            flags & (0x0f | (is_request ? 0x20 : 0) | (frame.revision < 2 ? 0x10 : 0))) {
        draft.blame(rules::setup_reserved, "set the reserved flags {:#04x}", reserved);
    }
}

std::optional<DdpSegment> describe_fpdu(Draft& draft, const Fpdu& fpdu) {
    draft.crc = fpdu.crc;
    draft.add_number(field::ulpdu_length, {0, mpa::length_size}, fpdu.ulpdu_size());
    const auto segment = describe_ulpdu(draft, fpdu);
    if (fpdu.wire.size() == fpdu.size) describe_trailer(draft, fpdu);
    if (fpdu.position) describe_markers(draft, fpdu, *fpdu.position);
    return fpdu.crc == Crc::bad ? std::nullopt : segment;
}

}  // namespace weft::decode
