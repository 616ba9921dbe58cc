// The verbs that post requests.
#include "provider/verbs/staging.hpp"
#include "provider/verbs/strict.hpp"
#include "provider/verbs/verbs.hpp"

namespace weft::provider {
namespace {

// Stops at the first request that `post` refuses, and points `refused` to it.
template <typename Request, typename Post>
Result<> post_each(Request* list, Request** refused, Post post) {
    for (Request* request = list; request != nullptr; request = request->next) {
        const Result<> posted = without_exceptions([&](Device&) { return post(*request); });
        if (posted) continue;
        if (refused != nullptr) *refused = request;
        return posted;
    }
    return {};
}

Result<> wrong_state(const Qp& qp, const char* what, const char* needed) {
    return refuse_quietly(std::errc::invalid_argument, "QP {} is in {}, and takes {} only from {} on",
                          qp.core.number(), name_of(qp.core.state()), what, needed);
}

Result<> check_not_inherited(const Qp& qp) {
    if (!qp.driver->is_inherited()) return {};
    return refuse(std::errc::operation_not_permitted,
                  "QP {} was inherited through fork or daemon, and its traffic stayed with the parent: fork "
                  "first, or make a new QP in the child",
                  qp.core.number());
}

Result<> post_to(QueuePair* qp, ReceiveQueue& queue, const ibv_recv_wr& request) {
    WEFT_TRY(queue.post(request));
    Observer::tell([&](Observer& observer) { observer.on_receive_posted(qp, queue, request); });
    return {};
}

// Returns the size of the new requests.
std::uint64_t commit_sends(QueuePair& qp) {
    SendQueue& queue = qp.sends();
    const SendQueue::Position first = queue.posted();
    queue.commit();
    Observer::tell([&](Observer& observer) {
        for (auto at = first; at != queue.posted(); ++at) observer.on_send_posted(qp, at, queue[at]);
    });
    std::uint64_t bytes = 0;
    for (auto at = first; at != queue.posted(); ++at) bytes += queue[at].length;
    return bytes;
}

void send_or_hold(Qp& qp, std::uint64_t bytes) {
    if (strict::is_on()) {
        if (!qp.held_posts.running()) qp.held_posts.hold(strict::longest_hold);
        return;
    }
    Worker& worker = qp.worker.get();
    const Burst::Action action = qp.burst.on_post(bytes, worker.waits(), Clock::now());
    if (action == Burst::Action::send) {
        qp.send_posted();
    } else if (!qp.held_posts.running()) {
        qp.held_posts.hold(qp.burst.longest_hold());
        qp.burst.on_busy_until(Clock::now());
    }
    // A program that streams may never find its CQ empty, so this poll takes the place of those.
    if (action == Burst::Action::send_full_batch) {
        worker.poll();
        qp.burst.on_busy_until(Clock::now());
    }
    worker.on_other_activity();
}

int post_send(ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** refused) {
    return post_requests(Qp::of(qp), list, refused, false);
}

int post_receive(ibv_qp* handle, ibv_recv_wr* list, ibv_recv_wr** refused) {
    Qp& qp = Qp::of(handle);
    return data_verb(qp.worker, [&](Device&) {
        return post_each(list, refused, [&](const ibv_recv_wr& request) -> Result<> {
            WEFT_TRY(check_not_inherited(qp));
            if (qp.srq.get() != nullptr) {
                return refuse_quietly(std::errc::invalid_argument, "QP {} has an SRQ: use ibv_post_srq_recv",
                                      qp.core.number());
            }
            if (qp.core.state() == IBV_QPS_RESET) return wrong_state(qp, "receives", "INIT");
            WEFT_TRY(post_to(&qp.core, qp.core.receives(), request));
            if (qp.core.state() == IBV_QPS_ERR) qp.core.flush();
            return {};
        });
    });
}

int post_shared_receive(ibv_srq* srq, ibv_recv_wr* list, ibv_recv_wr** refused) {
    return data_verb(*Srq::of(srq).worker, [&](Device&) {
        return post_each(list, refused, [&](const ibv_recv_wr& request) {
            return post_to(nullptr, Srq::of(srq).queue, request);
        });
    });
}

int bind_window(ibv_qp* qp, ibv_mw* window, ibv_mw_bind* bind) {
    ibv_send_wr request{
        .wr_id = bind->wr_id, .opcode = IBV_WR_BIND_MW, .send_flags = bind->send_flags | from_bind_verb};
    request.bind_mw = {.mw = window, .rkey = ibv_inc_rkey(window->rkey), .bind_info = bind->bind_info};
    const int error = post_send(qp, &request, nullptr);
    if (error == 0) window->rkey = request.bind_mw.rkey;
    return error;
}

}  // namespace

void Qp::send_posted() {
    const bool was_held = held_posts.running();
    held_posts.stop();
    if (!driver->is_inherited()) driver->on_posted();
    if (was_held) worker.get().end_hold();
    burst.on_sent();
    burst.on_busy_until(Clock::now());
}

void Qp::end_hold() {
    if (!strict::is_on()) return send_posted();
    if (!late_posts.running()) late_posts.start(strict::next_delay(strict::Step::post));
}

// The whole list is queued before any of it is sent, so that it leaves in one system call.
int post_requests(Qp& qp, ibv_send_wr* list, ibv_send_wr** refused, bool all_or_none) {
    return data_verb(qp.worker, [&](Device& device) {
        const Result<> staged = post_each(list, refused, [&](const ibv_send_wr& request) -> Result<> {
            WEFT_TRY(check_not_inherited(qp));
            return qp.core.state() < IBV_QPS_RTS ? wrong_state(qp, "sends", "RTS")
                                                 : stage(device, qp, request);
        });
        if (!staged && all_or_none) qp.core.sends().roll_back();
        const std::uint64_t bytes = commit_sends(qp.core);
        if (qp.core.state() == IBV_QPS_ERR) {
            qp.core.flush();
        } else {
            send_or_hold(qp, bytes);
        }
        return staged;
    });
}

void add_posting_verbs(Operations& operations) {
    operations.insert(operations.end(), {{"post_send", post_send},
                                         {"post_recv", post_receive},
                                         {"post_srq_recv", post_shared_receive},
                                         {"bind_mw", bind_window}});
}

}  // namespace weft::provider
