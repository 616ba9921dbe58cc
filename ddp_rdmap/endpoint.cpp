#include "ddp_rdmap/endpoint.hpp"

#include <fmt/core.h>

namespace weft::rdmap {
namespace {

Ending ending_for(Fault fault) { return {.terminate = {.fault = fault}}; }

ibv_event_type event_for(const Ending& ending) {
    if (ending.cause != Ending::Cause::peer_message) return IBV_EVENT_QP_FATAL;
    const Fault fault = ending.terminate.fault;
    if (is_access_fault(fault)) return IBV_EVENT_QP_ACCESS_ERR;
    return layer_of(fault) == layer_of(Fault::bad_crc) ? IBV_EVENT_QP_FATAL : IBV_EVENT_QP_REQ_ERR;
}

}  // namespace

Endpoint::Endpoint(QueuePair& qp, const mpa::Agreement& agreement, Extensions extensions)
    : read_queues_(qp, agreement.depths),
      deframer_(agreement.inbound),
      sender_(read_queues_, agreement),
      receiver_(read_queues_, agreement, extensions),
      sends_markers_(agreement.outbound.markers),
      // RFC 5044 §7.1.2, rule 4: a responder sends no FPDU before it has received one.
      may_send_(agreement.role == mpa::Role::initiator) {
    // RFC 6581 §9.1 and §9.2
    if (agreement.mismatch == mpa::Mismatch::insufficient_ird) end(ending_for(Fault::insufficient_ird));
    if (agreement.mismatch == mpa::Mismatch::no_matching_rtr) end(ending_for(Fault::no_matching_rtr));
}

void Endpoint::on_bytes(ByteView bytes) {
    // RFC 5041 §7.1: after an error, whatever follows is dropped.
    while (!ending_ && !bytes.empty()) {
        const auto ulpdu = deframer_.next(bytes);
        if (!ulpdu) {
            return end(
                ending_for(ulpdu.error() == mpa::FramingError::bad_crc ? Fault::bad_crc : Fault::bad_marker));
        }
        if (!*ulpdu) return;
        may_send_ = true;
        if (const auto handled = receiver_.on_segment(**ulpdu); !handled) end(handled.error());
    }
}

void Endpoint::on_bytes(ByteView bytes, mpa::Deframer::Spares& shared) {
    deframer_.borrow_storage(shared);
    on_bytes(bytes);
    deframer_.return_storage(shared);
}

bool Endpoint::has_output() const { return ending_ ? terminate_due_ : may_send_ && sender_.has_work(); }

void Endpoint::fill(FrameBatch& batch, std::size_t max_fpdu) {
    if (!ending_ && may_send_) {
        const auto filled = sender_.fill(batch, mpa::mulpdu(max_fpdu, sends_markers_));
        if (!filled) end(filled.error());
    }
    if (ending_ && terminate_due_ && batch.has_room()) {
        terminate_due_ = false;
        sender_.write_terminate(batch, ending_->terminate);
    }
}

void Endpoint::on_sent() {
    if (!ending_) read_queues_.mark_sent(sender_.cursor());
}

void Endpoint::nudge() {
    if (!read_queues_.orq.empty() && !read_queues_.orq.front().position) sender_.queue_empty_write();
}

bool Endpoint::in_mid_transfer() const {
    return deframer_.inside_fpdu() || receiver_.inside_message() || !read_queues_.qp.sends().idle();
}

void Endpoint::end(const Ending& ending) {
    ending_ = ending;
    // RFC 5040 §5.4: once the peer has sent a Terminate we may fall silent, so it gets none in return.
    terminate_due_ = ending.cause != Ending::Cause::peer_terminate;
    read_queues_.qp.fail(event_for(ending));
}

std::string describe(const Ending& ending) {
    switch (ending.cause) {
        case Ending::Cause::own_request: return fmt::format("a local request failed: {}", ending.detail);
        case Ending::Cause::peer_terminate: return "the peer sent Terminate: " + ending.terminate.describe();
        default:
            return fmt::format("we sent Terminate: {}{}{}", ending.terminate.describe(),
                               ending.detail.empty() ? "" : ": ", ending.detail);
    }
}

}  // namespace weft::rdmap
