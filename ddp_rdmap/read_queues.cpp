#include "ddp_rdmap/read_queues.hpp"

#include "core/queues/peer_requests.hpp"

namespace weft::rdmap {
namespace {

// RFC 5040 §7.1, rule 3: the Terminate quotes the request, which DDP delivered some time ago.
Ending blame_request(Opcode opcode, Msn msn, std::size_t body_size, Fault fault, std::string_view detail) {
    return {.terminate = {.fault = fault,
                          .segment_length = static_cast<std::uint16_t>(Header::untagged_size + body_size),
                          .header = Header::for_untagged(opcode, msn)},
            .detail = detail};
}

}  // namespace

Fault protection_fault(AccessError error) {
    switch (error) {
        case AccessError::wrong_owner: return Fault::protection_stag_not_associated;
        case AccessError::no_rights:
        case AccessError::not_mapped: return Fault::protection_access_rights;
        case AccessError::out_of_bounds: return Fault::protection_bounds;
        case AccessError::wraps: return Fault::protection_offset_wraps;
        default: return Fault::protection_invalid_stag;
    }
}

Step<Extent> ReadQueues::resolve_source(Msn msn, const ReadRequest& read, std::uint32_t length) {
    // RFC 5040 §7.2, rule 4. An empty Read is not checked at all (§5.2.1).
    const auto source =
        qp.resolve_remote(read.source_stag, read.source_offset, length, IBV_ACCESS_REMOTE_READ);
    if (source) return *source;
    Ending ending = blame_request(Opcode::read_request, msn, ReadRequest::size,
                                  protection_fault(source.error()), describe(source.error()));
    ending.terminate.read_request = read;
    return failure(ending);
}

Step<AtomicResponse> ReadQueues::execute(Msn msn, const AtomicRequest& request) {
    const auto original = execute_atomic(qp, request.stag, request.offset, request.operation);
    if (original) return AtomicResponse{request.identifier, *original};
    const auto refuse = [&](Fault fault, std::string_view detail) {
        return failure(blame_request(Opcode::atomic_request, msn, AtomicRequest::size, fault, detail));
    };
    const auto [reason, cause] = original.error();
    if (reason == Denial::Reason::not_granted) return refuse(protection_fault(cause), describe(cause));
    // RFC 7306 §5.1.1 and §8.2
    return refuse(Fault::stream_catastrophic,
                  "an atomic's address must be a multiple of 8, both as an iova and in memory");
}

}  // namespace weft::rdmap
