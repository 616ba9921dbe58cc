#include "provider/check/tracker.hpp"

namespace weft::provider::check {

std::string_view name_of(Operation operation) {
    switch (operation) {
        case Operation::send: return "Send";
        case Operation::write: return "Write";
        case Operation::read: return "Read";
        case Operation::compare_swap:
        case Operation::fetch_add:
        case Operation::atomic_write: return "atomic";
        default: return "request";
    }
}

void Tracker::add(Kind kind, Object& object) {
    const Backtrace here = backtraces.here();
    objects[&object] = {.kind = kind, .serial = ++last_serial_, .created = here};
    if (kind == Kind::qp) add_qp(static_cast<Qp&>(object), here);
    if (kind != Kind::cq) return;
    Cq& cq = static_cast<Cq&>(object);
    cqs[&cq.queue] = {.cq = &cq};
}

void Tracker::add_qp(Qp& qp, Backtrace created) {
    QpRecord& record = qps[qp.core.identity().qp] = {.qp = &qp,
                                                     .created = created,
                                                     .send_cq = &cqs[&qp.send_cq->queue],
                                                     .receive_cq = &cqs[&qp.receive_cq->queue],
                                                     .receives = &receive_queues[&qp.core.receives()]};
    record.receives->users.insert(&record);
    if (record.has_srq()) ++record.receive_cq->srq_users[&qp.core.receives()];
    send_queues_[&qp.core.sends()] = qp.core.identity().qp;
}

void Tracker::remove(Kind kind, Object& object) {
    objects.erase(&object);
    if (kind == Kind::cq) cqs.erase(&static_cast<Cq&>(object).queue);
    if (kind == Kind::srq) receive_queues.erase(&static_cast<Srq&>(object).queue);
    if (kind != Kind::qp) return;
    if (QpRecord* record = find(static_cast<Qp&>(object).core)) remove_qp(*record);
}

void Tracker::remove_qp(QpRecord& record) {
    weft::QueuePair& core = record.qp->core;
    discard_requests(record);
    record.receives->users.erase(&record);
    if (!record.has_srq()) {
        receive_queues.erase(&core.receives());
    } else if (--record.receive_cq->srq_users[&core.receives()] == 0) {
        record.receive_cq->srq_users.erase(&core.receives());
    }
    send_queues_.erase(&core.sends());
    qps.erase(core.identity().qp);
}

QpRecord* Tracker::find(QpId id) {
    const auto entry = qps.find(id);
    return entry == qps.end() ? nullptr : &entry->second;
}

QpRecord* Tracker::owner_of(const SendQueue* queue) {
    const auto entry = send_queues_.find(queue);
    return entry == send_queues_.end() ? nullptr : find(entry->second);
}

Backtrace Tracker::creation_of(Object& object) const {
    const auto entry = objects.find(&object);
    return entry == objects.end() ? nullptr : entry->second.created;
}

PostedSend& Tracker::add_send(QpRecord& record, SendQueue::Position position, const SendRequest& request) {
    PostedSend send{{request.id, {request.sges.begin(), request.sges.end()}, backtraces.here()},
                    position,
                    request.operation,
                    request.signaled};
    if (request.operation == Operation::invalidate ||
        (request.operation == Operation::read && request.invalidates)) {
        send.invalidates = request.invalidate_key;
    }
    if (request.is_local()) record.after_last_local = position + 1;
    if (request.signaled) ++record.send_cq->promised;
    return record.sends.emplace_back(std::move(send));
}

void Tracker::add_receive(QpRecord* record, const ReceiveQueue& queue, const ibv_recv_wr& request) {
    Posted receive{.id = request.wr_id, .where = backtraces.here()};
    for (const ibv_sge& sge : std::span{request.sg_list, static_cast<std::size_t>(request.num_sge)}) {
        receive.sges.push_back({Iova{sge.addr}, sge.length, Key{sge.lkey}});
    }
    ReceiveRecord& receives = receive_queues[&queue];
    receives.last_post = receive.where;
    receives.posted.push_back(std::move(receive));
    if (record != nullptr) ++record->receive_cq->promised;
}

// An SRQ's receives are taken in order, but need not complete in it.
void Tracker::complete_receive(QpRecord& record, std::uint64_t id) {
    std::deque<Posted>& posted = record.receives->posted;
    const auto receive = std::ranges::find(posted, id, &Posted::id);
    if (receive == posted.end()) return;
    posted.erase(receive);
    if (!record.has_srq()) --record.receive_cq->promised;
}

void Tracker::discard_requests(QpRecord& record) {
    for (const PostedSend& send : record.sends) {
        if (send.signaled && !record.is_retired(send)) --record.send_cq->promised;
    }
    record.sends.clear();
    if (record.has_srq()) return;
    record.receive_cq->promised -= record.receives->posted.size();
    record.receives->posted.clear();
}

}  // namespace weft::provider::check
