#include "tools/cli/decode/iwarp_rules.hpp"

#include "tools/cli/decode/rules.hpp"

namespace weft::decode {
namespace {

using rdmap::Opcode;

constexpr std::uint16_t not_negotiated = mpa::Enhanced::not_negotiated;
constexpr std::size_t most_asked = 1 << 14;  // This is more than an IRD can say.

void check_enhanced_reply(Draft& draft, const mpa::Enhanced& request, const mpa::Enhanced& reply) {
    if (reply.ord != not_negotiated && reply.ord > request.ird) {
        draft.blame(rules::bad_depths, "chose ORD {}, above the client's IRD of {}", reply.ord, request.ird);
    }
    if ((request.ord == not_negotiated && reply.ird != not_negotiated) ||
        (request.ird == not_negotiated && reply.ord != not_negotiated)) {
        draft.blame(rules::bad_depths, "named a depth that the client asked not to negotiate");
    }
    if (reply.peer_to_peer != request.peer_to_peer) {
        draft.blame(rules::bad_rtr, "did not echo the client's peer-to-peer flag");
    } else if (reply.peer_to_peer && !reply.rtr.any()) {
        draft.blame(rules::bad_rtr, "named no ready-to-receive type");
    }
}

void check_reply(Draft& draft, const mpa::SetupFrame& request, const mpa::SetupFrame& reply) {
    if (reply.rejected) return;
    if (request.enhanced && reply.enhanced) {
        check_enhanced_reply(draft, *request.enhanced, *reply.enhanced);
    } else if (request.enhanced || reply.enhanced) {
        draft.blame(rules::enhanced_mismatch, "answered a request {} IRD and ORD with a reply {} them",
                    request.enhanced ? "with" : "without", reply.enhanced ? "with" : "without");
    }
}

bool is_rtr(const DdpSegment& segment, RtrSet types) {
    if (const auto* read = std::get_if<rdmap::ReadRequest>(&segment.body))
        return types.read && read->length == 0;
    const Opcode opcode = segment.header.opcode;
    return segment.size == 0 && segment.header.last &&
           ((opcode == Opcode::send && types.send) || (opcode == Opcode::write && types.write));
}

}  // namespace

void IwarpRules::on_setup(Draft& draft, const mpa::SetupFrame& frame) {
    End& end = ends_.at(draft.sender);
    end.setup = frame;
    end.setup->private_data = std::vector<std::byte>{};
    end.due.fill(Due{});
    if (draft.sender == 0 || !is_whole_) return;
    if (const auto& request = setup(0)) return check_reply(draft, *request, frame);
    draft.blame(rules::early_reply, "replied before a whole request had come");
}

void IwarpRules::lose_track(std::size_t end) {
    ends_.at(end).due = {};
    ends_.at(end).tagged_due = {};
    lose_order();
}

void IwarpRules::on_segment(Draft& draft, const DdpSegment& segment) {
    End& end = ends_.at(draft.sender);
    const rdmap::Header& header = segment.header;
    if (!end.setup) lose_order();
    if (is_whole_ && !end.has_sent) check_first(draft, segment);
    if (end.has_terminated) draft.blame(rules::after_terminate, "went on sending after its Terminate");
    end.has_terminated = header.opcode == Opcode::terminate && header.last;

    header.tagged ? check_tagged(draft, segment) : check_untagged(draft, segment);
    if (is_whole_) {
        if (!header.tagged && header.queue == rdmap::Queue::request) on_request(draft, segment);
        if (header.opcode == Opcode::read_response) on_read_response(draft, segment);
        if (header.opcode == Opcode::atomic_response) on_atomic_response(draft, segment);
    }
    end.has_sent = true;
}

void IwarpRules::check_first(Draft& draft, const DdpSegment& segment) const {
    if (draft.sender == 1) {
        if (!ends_[0].has_sent)
            draft.blame(rules::responder_first, "sent an FPDU before it had received one");
        return;
    }
    const auto& reply = setup(1);
    if (!reply) return draft.blame(rules::early_fpdu, "sent an FPDU before the MPA Reply");
    if (!reply->enhanced || !reply->enhanced->peer_to_peer) return;
    if (is_rtr(segment, reply->enhanced->rtr)) {
        draft.say("ready to receive");
    } else if (segment.header.opcode != Opcode::terminate && draft.bytes.size() == draft.size) {
        draft.blame(rules::bad_rtr, "did not begin with the ready-to-receive message that the reply named");
    }
}

void IwarpRules::check_untagged(Draft& draft, const DdpSegment& segment) {
    const rdmap::Header& header = segment.header;
    std::optional<Due>& due = ends_.at(draft.sender).due.at(static_cast<std::size_t>(header.queue));
    if (due && header.msn != due->msn) {
        draft.blame(rules::bad_msn, "used MSN {} on queue {}, where {} is due",
                    static_cast<std::uint32_t>(header.msn), static_cast<std::uint32_t>(header.queue),
                    static_cast<std::uint32_t>(due->msn));
    } else if (due && header.message_offset != due->offset) {
        draft.blame(rules::offset_order, "sent message offset {}, where {} comes next", header.message_offset,
                    due->offset);
    }
    due = header.last ? Due{next(header.msn)}
                      : Due{header.msn, header.message_offset + static_cast<std::uint32_t>(segment.size)};
}

void IwarpRules::check_tagged(Draft& draft, const DdpSegment& segment) {
    const rdmap::Header& header = segment.header;
    std::optional<Iova>& due = ends_.at(draft.sender).tagged_due.at(header.opcode == Opcode::write ? 0 : 1);
    // RFC 5041 §5.2: the offset of an empty segment means nothing.
    if (segment.size != 0) {
        if (wraps(header.tagged_offset, segment.size)) {
            draft.blame(rules::offset_wraps, "sent a segment that goes beyond the last offset");
        } else if (due && header.tagged_offset != *due) {
            draft.blame(rules::offset_order, "sent tagged offset {:#x}, where {:#x} comes next",
                        number(header.tagged_offset), number(*due));
        }
        due = header.tagged_offset + segment.size;
    }
    if (header.last) due.reset();
}

void IwarpRules::on_request(Draft& draft, const DdpSegment& segment) {
    End& end = ends_.at(draft.sender);
    if (end.asked.size() == most_asked) return lose_order();
    if (const auto* read = std::get_if<rdmap::ReadRequest>(&segment.body)) {
        end.asked.push_back({.read = *read, .is_rtr = !end.has_sent && read->length == 0});
    } else if (const auto* atomic = std::get_if<rdmap::AtomicRequest>(&segment.body)) {
        end.asked.push_back({.identifier = atomic->identifier});
    } else {
        return lose_order();
    }
    const auto& peer = setup(1 - draft.sender);
    if (!peer || !peer->enhanced || peer->enhanced->ird == not_negotiated) return;
    // The initiator must raise its IRD to the responder's ORD (RFC 6581 §9.1).
    const auto& own = setup(draft.sender);
    const std::size_t ird = std::max<std::size_t>(
        peer->enhanced->ird, draft.sender == 1 && own && own->enhanced ? own->enhanced->ord : 0);
    const std::size_t count = end.asked.size() - (end.asked.front().is_rtr ? 1 : 0);
    if (count > ird) {
        draft.blame(rules::beyond_ird, "has {} under way, and {}'s IRD is {}", counted(count, "request"),
                    the_receiver, ird);
    }
}

void IwarpRules::on_read_response(Draft& draft, const DdpSegment& segment) {
    std::list<Asked>& asked = ends_.at(1 - draft.sender).asked;
    if (asked.empty() || !asked.front().read) {
        return draft.blame(rules::bad_read_response,
                           "sent a Read Response, and no Read is next to be answered");
    }
    const rdmap::Header& header = segment.header;
    const rdmap::ReadRequest read = *asked.front().read;
    const std::uint64_t received = asked.front().received += segment.size;
    const std::uint64_t offset = number(header.tagged_offset) - number(read.sink_offset);
    if (segment.size != 0 && header.stag != read.sink_stag) {
        draft.blame(rules::bad_read_response, "answered to STag {:#x}, and the oldest Read named {:#x}",
                    number(header.stag), number(read.sink_stag));
    } else if (segment.size != 0 && (offset > read.length || segment.size > read.length - offset)) {
        draft.blame(rules::bad_read_response, "answered outside the {} at {:#x} that the oldest Read named",
                    counted(read.length, "byte"), number(read.sink_offset));
    } else if (header.last && received != read.length) {
        draft.blame(rules::bad_read_response, "answered a Read of {} with {}", counted(read.length, "byte"),
                    received);
    }
    if (header.last) asked.pop_front();
}

void IwarpRules::on_atomic_response(Draft& draft, const DdpSegment& segment) {
    const auto* response = std::get_if<rdmap::AtomicResponse>(&segment.body);
    if (response == nullptr) return lose_order();
    std::list<Asked>& asked = ends_.at(1 - draft.sender).asked;
    if (asked.empty() || asked.front().read) {
        return draft.blame(rules::bad_atomic_response,
                           "sent an Atomic Response, and no atomic is next to be answered");
    }
    if (response->identifier != asked.front().identifier) {
        draft.blame(rules::bad_atomic_response, "answered request {}, and the oldest is {}",
                    response->identifier, asked.front().identifier);
    }
    asked.pop_front();
}

}  // namespace weft::decode
