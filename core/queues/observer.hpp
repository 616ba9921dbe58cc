// The hooks through which checking, tracing and fault injection follow what a program does with verbs.
#pragma once

#include <infiniband/verbs.h>

#include "core/memory/memory_table.hpp"

namespace weft {

class CompletionQueue;
class QueuePair;
class ReceiveQueue;
struct Address;
struct Completion;
struct Receive;
struct SendRequest;

// The kinds stand in the order in which closing a context destroys them: users first.
enum class ObjectKind : std::uint8_t { qp, window, region, srq, cq, address_handle, pd, count };

enum class Invalidation : std::uint8_t { local, by_peer, rebound };

// A request's or a peer's use of registered memory.
struct MemoryAccess {
    Key key{};
    Iova iova{};
    std::uint64_t length = 0;
    Access access = 0;
    Accessor who;
};

// Every call is made under the worker's lock, by whichever thread caused the event. None may change a queue.
class Observer : public Interface {
public:
    // Add observers before the device is used. They are called in that order, and are never removed.
    static void add(Observer& observer) {
        Observer** end = &first;
        while (*end != nullptr) end = &(*end)->next_;
        *end = &observer;
    }
    static bool any() { return first != nullptr; }

    // Calls `event(observer)` for each observer. With none, it costs one branch.
    template <typename Event>
    static void tell(Event event) {
        if (first != nullptr) [[unlikely]] {
            tell_each(event);
        }
    }

    // Asks every observer about an event that returns a `Result<>`, and returns the first failure.
    template <typename Event>
    static Result<> ask(Event event) {
        Result<> first_failure;
        tell([&](Observer& observer) {
            const Result<> answer = event(observer);
            if (first_failure) first_failure = answer;
        });
        return first_failure;
    }

    // `object` is the provider's `Object`. It is `abandoned` if it goes only because its context is closed.
    virtual void on_created(ObjectKind /*kind*/, Interface& /*object*/) {}
    virtual void on_destroying(ObjectKind /*kind*/, Interface& /*object*/, bool /*abandoned*/) {}
    // Another thread may be just about to acknowledge an event.
    static constexpr int seconds_until_overdue = 2;
    // A destroy call has waited that long for `missing` event acknowledgements. A failure ends the wait.
    virtual Result<> on_acknowledgements_overdue(Interface& /*object*/, std::uint32_t /*missing*/) {
        return {};
    }

    // The QP is in its new state, and has yet to flush or discard its requests.
    virtual void on_state_changed(QueuePair& /*qp*/, ibv_qp_state /*before*/) {}
    // ibv_query_qp is about to report `state`, which this may change.
    virtual void on_querying(QueuePair& /*qp*/, ibv_qp_state& /*state*/) {}
    // iWARP: the QP has been given its TCP connection, and has sent nothing over it yet.
    virtual void on_connected(QueuePair& /*qp*/, const Address& /*local*/, const Address& /*remote*/) {}
    // The QP is about to enter ERR with this asynchronous event.
    virtual void on_fatal_event(QueuePair& /*qp*/, ibv_event_type /*event*/) {}

    // The request is posted, and none of it is sent yet. `position` numbers a QP's send requests from 0.
    virtual void on_send_posted(QueuePair& /*qp*/, std::uint64_t /*position*/,
                                const SendRequest& /*request*/) {}
    virtual void on_send_queue_full(QueuePair& /*qp*/) {}
    // `qp` is null for an SRQ.
    virtual void on_receive_posted(QueuePair* /*qp*/, ReceiveQueue& /*queue*/,
                                   const ibv_recv_wr& /*request*/) {}
    virtual void on_no_receive(QueuePair& /*qp*/) {}

    // A send request or a receive is about to end with `status`, which this may change.
    virtual void on_completing(QueuePair& /*qp*/, const SendRequest* /*null_for_receive*/,
                               ibv_wc_status& /*status*/) {}
    // The request gives a completion if it is signaled or has failed.
    virtual void on_send_retired(QueuePair& /*qp*/, std::uint64_t /*position*/,
                                 const SendRequest& /*request*/, ibv_wc_status /*status*/) {}
    virtual void on_receive_completed(QueuePair& /*qp*/, const ibv_wc& /*completion*/) {}
    virtual void on_overrun(CompletionQueue& /*cq*/) {}
    virtual void on_polled(CompletionQueue& /*cq*/, const Completion& /*completion*/) {}

    // ibv_reg_mr, ibv_rereg_mr or weftdv_alloc_mr is about to succeed. A failure is its errno instead.
    virtual Result<> on_registering() { return {}; }
    // A key has become valid or has a new range: by those calls, a register request or a bind.
    virtual void on_registered(const Region& /*region*/) {}
    // These two come while the region or window is still as it was.
    virtual void on_invalidating(const Region& /*region*/, Accessor /*who*/, Invalidation /*how*/) {}
    virtual void on_deregistering(const Region& /*region*/) {}
    // This precedes every access, perhaps many times for one message. It may refuse what was granted.
    virtual void on_access(const MemoryAccess& /*access*/, Result<Extent, AccessError>& /*outcome*/) {}

private:
    template <typename Event>
    [[gnu::cold, gnu::noinline]] static void tell_each(Event event) {
        for (Observer* observer = first; observer != nullptr; observer = observer->next_) event(*observer);
    }

    static inline Observer* first = nullptr;
    Observer* next_ = nullptr;
};

}  // namespace weft
