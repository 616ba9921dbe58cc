// Cuts Sends and Writes into packets of one path MTU each.
#pragma once

#include "roce/context.hpp"

namespace weft::roce {

inline Opcode opcode_for(const SendRequest& request, bool first, bool last) {
    using enum Opcode;
    if (request.operation == Operation::write) {
        if (!last) return first ? write_first : write_middle;
        if (request.has_immediate) return first ? write_only_immediate : write_last_immediate;
        return first ? write_only : write_last;
    }
    if (!last) return first ? send_first : send_middle;
    if (request.has_immediate) return first ? send_only_immediate : send_last_immediate;
    if (request.invalidates) return first ? send_only_invalidate : send_last_invalidate;
    return first ? send_only : send_last;
}

struct Segment {
    Packet packet;
    Gathered payload;
};

// Builds packet `index` of a request. Its payload is valid until the QP's memory is next looked up.
inline Result<Segment, AccessError> segment_of(Context& context, const SendRequest& request,
                                               std::uint32_t index, Psn psn) {
    const std::uint32_t offset = index * context.mtu();
    const std::uint32_t size = std::min(context.mtu(), request.length - offset);
    const bool last = offset + size == request.length;
    // A message with a bad buffer should not begin at all.
    if (index == 0 && !last) WEFT_TRY(context.qp.check_buffers(request));
    const auto payload = context.qp.gather(request, offset, size);
    if (!payload) return failure(payload.error());

    Packet packet = context.packet(opcode_for(request, index == 0, last), psn);
    packet.solicited =
        last && request.solicited && (request.operation == Operation::send || request.has_immediate);
    packet.iova = request.remote_iova;
    packet.key = request.remote_key;
    packet.length = request.length;
    packet.immediate_or_key = request.has_immediate ? request.immediate : number(request.invalidate_key);
    return Segment{packet, *payload};
}

}  // namespace weft::roce
