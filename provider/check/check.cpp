// Follows the verbs events: keeps the tracker, and calls the rules that each event concerns.
#include "provider/check/check.hpp"

#include <pthread.h>

#include "provider/check/rules.hpp"

namespace weft::provider::check {
namespace {

using CoreQp = weft::QueuePair;

class Checker final : public Observer {
public:
    explicit Checker(const CheckSettings& settings) : fails_(settings.fail), reporter_(settings.ignore) {}

    bool finish(bool has_lock) {
        if (!is_active_) return false;
        if (has_lock) objects_.on_exit();
        reporter_.summarize();
        return fails_ && reporter_.total() != 0;
    }

    Result<> on_cm_overdue(std::uint32_t missing) {
        return objects_.on_overdue("rdma_cm id", nullptr, missing);
    }

    // A child answers only for what it does itself, and one that does nothing says nothing.
    void after_fork_in_child() {
        for (auto& [object, record] : tracker_.objects) record.is_inherited = true;
        reporter_.forget_counts();
        is_active_ = false;
    }

private:
    void on_created(Kind kind, Interface& object) override {
        is_active_ = true;
        tracker_.add(kind, Object::of(object));
    }

    void on_destroying(Kind kind, Interface& handle, bool abandoned) override {
        Object& object = Object::of(handle);
        if (abandoned) {
            objects_.on_abandoned(object);
        } else if (kind == Kind::qp) {
            if (const QpRecord* record = tracker_.find(static_cast<Qp&>(object).core))
                buffers_.on_destroying(*record);
        }
        if (kind == Kind::qp) buffers_.unanswered.erase(static_cast<Qp&>(object).core.identity().qp);
        tracker_.remove(kind, object);
    }

    Result<> on_acknowledgements_overdue(Interface& object, std::uint32_t missing) override {
        return objects_.on_acknowledgements_overdue(Object::of(object), missing);
    }

    void on_state_changed(CoreQp& qp, ibv_qp_state /*before*/) override {
        QpRecord* record = tracker_.find(qp);
        if (record == nullptr) return;
        if (qp.state() == IBV_QPS_RESET) Tracker::discard_requests(*record);
        if (qp.state() != IBV_QPS_ERR) return;
        for (PostedSend& send : record->sends) send.watched.clear();
    }

    void on_send_posted(CoreQp& qp, std::uint64_t position, const SendRequest& request) override {
        QpRecord* record = tracker_.find(qp);
        if (record == nullptr) return;
        PostedSend& send = tracker_.add_send(*record, position, request);
        if (request.remap != nullptr) remaps_[index_of(request.remap->key)] = send.where;
        if (request.signaled) queues_.on_promised(*record->send_cq, send.where);
        buffers_.on_posted(*record, send);
    }

    void on_send_queue_full(CoreQp& qp) override {
        if (QpRecord* record = tracker_.find(qp)) queues_.on_send_queue_full(*record);
    }

    void on_receive_posted(CoreQp* qp, ReceiveQueue& queue, const ibv_recv_wr& request) override {
        tracker_.add_receive(qp != nullptr ? tracker_.find(*qp) : nullptr, queue, request);
        const ReceiveRecord& receives = tracker_.receive_queues[&queue];
        if (!receives.users.empty())
            queues_.on_promised(*(*receives.users.begin())->receive_cq, receives.last_post);
    }

    void on_no_receive(CoreQp& qp) override {
        if (const QpRecord* record = tracker_.find(qp)) queues_.on_no_receive(*record);
    }

    void on_send_retired(CoreQp& qp, std::uint64_t position, const SendRequest& /*request*/,
                         ibv_wc_status status) override {
        QpRecord* record = tracker_.find(qp);
        PostedSend* send = record != nullptr ? record->find(position) : nullptr;
        if (send == nullptr) return;
        if (send->signaled) --record->send_cq->promised;
        if (status != IBV_WC_SUCCESS) send->watched.clear();
        buffers_.verify(*record, *send);
    }

    void on_receive_completed(CoreQp& qp, const ibv_wc& completion) override {
        if (QpRecord* record = tracker_.find(qp)) Tracker::complete_receive(*record, completion.wr_id);
    }

    void on_overrun(CompletionQueue& cq) override { queues_.on_overrun(tracker_.cqs[&cq]); }

    void on_polled(CompletionQueue& /*cq*/, const Completion& completion) override {
        if (completion.send_queue == nullptr) return buffers_.on_receive_polled();
        QpRecord* record = tracker_.owner_of(completion.send_queue);
        if (record == nullptr) return;
        for (auto& sends = record->sends;
             !sends.empty() && sends.front().position < completion.next_position;) {
            buffers_.verify(*record, sends.front());
            sends.pop_front();
        }
    }

    // A register request or a bind may be carried out by another thread than the one that posted it.
    void on_registered(const Region& region) override {
        const bool is_ordinary = region.kind == Region::Kind::ordinary;
        keys_.on_registered(region, is_ordinary ? tracker_.backtraces.here() : remaps_[index_of(region.key)]);
    }

    void on_invalidating(const Region& region, Accessor who, Invalidation how) override {
        keys_.on_invalidating(region, who, how);
    }

    void on_deregistering(const Region& region) override {
        const Backtrace here = tracker_.backtraces.here();
        buffers_.on_deregistering(region, here);
        keys_.record_end(region.key,
                         {.finding = Finding::deregistered, .what = "deregistered", .where = here});
        remaps_.erase(index_of(region.key));
    }

    void on_access(const MemoryAccess& access, Result<Extent, AccessError>& outcome) override {
        if (!outcome) return keys_.on_refused(access, outcome.error());
        QpRecord* record = (access.access & any_change) != 0 ? tracker_.find(access.who.qp) : nullptr;
        if (record != nullptr && access.length != 0) buffers_.on_answered(*record);
    }

    bool fails_;
    bool is_active_ = true;
    Reporter reporter_;
    Tracker tracker_;
    std::unordered_map<std::uint32_t, Backtrace> remaps_;  // This holds the last post for each key index.
    QueueRules queues_{tracker_, reporter_};
    BufferRules buffers_{tracker_, reporter_};
    KeyRules keys_{tracker_, reporter_};
    ObjectRules objects_{tracker_, reporter_};
};

Checker* checker = nullptr;  // The checker is never destroyed, like the device.

}  // namespace

void install(const CheckSettings& settings) {
    if (!is_wanted(settings)) return;
    checker = new Checker{settings};
    Observer::add(*checker);
    pthread_atfork(nullptr, nullptr, [] { checker->after_fork_in_child(); });
}

Result<> on_cm_acknowledgements_overdue(std::uint32_t missing) { return checker->on_cm_overdue(missing); }

bool is_installed() { return checker != nullptr; }

bool finish(bool has_lock) { return checker != nullptr && checker->finish(has_lock); }

}  // namespace weft::provider::check
