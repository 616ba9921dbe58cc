// The ORQ and the IRQ: the outbound and inbound Reads and atomics that the sender and the receiver share.
#pragma once

#include <variant>

#include "core/queues/queue_pair.hpp"
#include "ddp_rdmap/messages.hpp"
#include "mpa/negotiation.hpp"

namespace weft::rdmap {

// Why a stream has ended.
struct Ending {
    enum class Cause : std::uint8_t {
        peer_message,    // We found fault with something that arrived.
        own_request,     // One of our own requests could not be carried out.
        peer_terminate,  // The peer found fault.
    };

    Cause cause = Cause::peer_message;
    Terminate terminate;      // This is the Terminate that we send, or that we received.
    std::string_view detail;  // The detail adds what the Terminate's code cannot say.
};

template <typename T = void>
using Step = Result<T, Ending>;

// A Read or atomic of ours that awaits its response.
struct Outbound {
    std::optional<SendQueue::Position> position;  // The ready-to-receive Read has no position.
    Msn msn{};
    bool is_atomic = false;
    ReadRequest read;
    std::uint32_t received = 0;
};

// A Read or atomic of the peer's that awaits our response.
struct Inbound {
    Msn msn{};
    // A Read is updated as its response goes out. An atomic turns into its response when it is executed.
    std::variant<ReadRequest, AtomicRequest, AtomicResponse> work;
};

class ReadQueues : NonMovable {
public:
    // The extra slots are for a ready-to-receive Read, which revision 1 peers send without asking.
    ReadQueues(QueuePair& pair, mpa::ReadDepths agreed)
        : qp(pair), depths(agreed), orq(agreed.ord + 1U), irq(agreed.ird + 1U) {}

    // Requests before `position` have left, as far as they need to.
    void mark_sent(SendQueue::Position position) {
        sent_ = position;
        retire();
    }

    // RFC 5040 §5.5: requests complete in the order of posting, so all wait behind an unanswered one.
    void retire() {
        SendQueue::Position limit = sent_;
        if (const Outbound* oldest = oldest_posted()) limit = std::min(limit, *oldest->position);
        while (qp.sends().retired() < limit) qp.complete_send(IBV_WC_SUCCESS);
    }

    // Completes one request with an error. Those before it can no longer be known to have succeeded.
    void fail_request(SendQueue::Position position, ibv_wc_status status) {
        while (qp.sends().retired() < position) qp.complete_send(IBV_WC_WR_FLUSH_ERR);
        qp.complete_send(status);
    }

    // Returns the oldest unanswered request that the application posted.
    [[nodiscard]] const Outbound* oldest_posted() const {
        for (std::size_t i = 0; i < orq.size(); ++i) {
            if (orq[i].position) return &orq[i];
        }
        return nullptr;
    }

    // Checks the source of a peer's Read, or of its next `length` bytes.
    Step<Extent> resolve_source(Msn msn, const ReadRequest& read, std::uint32_t length);
    Step<AtomicResponse> execute(Msn msn, const AtomicRequest& request);

    QueuePair& qp;
    const mpa::ReadDepths depths;
    Ring<Outbound> orq;
    Ring<Inbound> irq;

private:
    SendQueue::Position sent_ = 0;
};

// RFC 5040 §4.8: RDMAP's own code for memory that a request of the peer's may not have.
Fault protection_fault(AccessError error);

}  // namespace weft::rdmap
