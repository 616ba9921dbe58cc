// The rules about room in queues.
#include "provider/check/rules.hpp"

namespace weft::provider::check {

void QueueRules::on_send_queue_full(QpRecord& record) {
    weft::QueuePair& qp = record.qp->core;
    // In the error state, even unsignaled requests complete.
    if (qp.capacity().max_send_wr == 0 || qp.state() == IBV_QPS_ERR || !qp.sends().is_stuck()) return;
    reporter.report(
        Finding::unsignaled,
        fmt::format("all {} requests in the send queue of QP {} are unsignaled, so it is full for ever",
                    qp.capacity().max_send_wr, qp.number()),
        {{"one more was posted", tracker.backtraces.here()}, {"the QP was created", record.created}});
}

// Queues may be deeper than their CQ if the application never fills them, so it is the posts that count.
void QueueRules::on_promised(const CqRecord& record, Backtrace post) {
    const CompletionQueue& queue = record.cq->queue;
    std::uint64_t needed = queue.size() + record.promised;
    for (const auto& [srq, users] : record.srq_users) {
        const ReceiveRecord& receives = tracker.receive_queues[srq];
        if (users == receives.users.size()) needed += receives.posted.size();
    }
    if (needed <= queue.depth()) return;
    reporter.report(
        Finding::cq_too_small,
        fmt::format("a CQ of {} entries has {} completions waiting or to come", queue.depth(), needed),
        {{"the last was posted", post}, {"the CQ was created", tracker.creation_of(*record.cq)}});
}

void QueueRules::on_overrun(const CqRecord& record) {
    reporter.report(Finding::cq_too_small,
                    fmt::format("a CQ of {} entries overran", record.cq->queue.depth()),
                    {{"it was created", tracker.creation_of(*record.cq)}});
}

void QueueRules::on_no_receive(const QpRecord& record) {
    const Backtrace last_post = record.receives->last_post;
    reporter.report(Finding::no_receive,
                    fmt::format("a message for QP {} found no receive{}; {}", record.number(),
                                record.has_srq() ? " in its SRQ" : "",
                                last_post == nullptr ? "none was ever posted" : "all had been used"),
                    {{"the last one was posted", last_post}, {"the QP was created", record.created}});
}

}  // namespace weft::provider::check
