#include "core/queues/completion_queue.hpp"

#include "core/queues/observer.hpp"
#include "core/settings/refusal.hpp"

namespace weft {

void CompletionQueue::push(Completion completion, bool solicited) {
    if (overrun_) return;
    if (entries_.full()) {
        reveal();
        overrun_ = true;
        Observer::tell([this](Observer& observer) { observer.on_overrun(*this); });
        events_.overrun();
        // A thread that sleeps on the channel must learn of it too.
        if (armed_ != Armed::no) notify();
        return;
    }
    completion.timestamp = events_.timestamp();
    completion.is_solicited = solicited;
    entries_.push(completion);
    if (!events_.hides_completion()) return announce(completion);
    ++hidden_;
}

void CompletionQueue::reveal() {
    while (hidden_ != 0) announce(entries_[entries_.size() - hidden_--]);
}

void CompletionQueue::announce(const Completion& completion) {
    if (armed_ == Armed::no) return;
    if (completion.wc.status != IBV_WC_SUCCESS) return notify();
    if (armed_ == Armed::for_solicited && !completion.is_solicited) return;
    if (moderation_.period.count() == 0 || held_back_ + 1 == moderation_.count) return notify();
    if (held_back_++ == 0) events_.start_timer(moderation_.period);
}

Completion CompletionQueue::pop() {
    const Completion completion = entries_.pop();
    if (completion.send_queue != nullptr) completion.send_queue->reclaim_before(completion.next_position);
    Observer::tell([&](Observer& observer) { observer.on_polled(*this, completion); });
    return completion;
}

// Some programs (perftest -e) arm, poll one batch and sleep. Completions come in bursts here, so the rest
// could wait for an event that never comes. ibv_get_cq_event(3) allows an extra one.
void CompletionQueue::remind_of_leftovers() {
    if (armed_ == Armed::for_any && !entries_.empty() && moderation_.period.count() == 0) notify();
}

void CompletionQueue::purge(std::uint32_t qp_number) {
    reveal();
    entries_.erase_if([&](const Completion& completion) { return completion.wc.qp_num == qp_number; });
}

Result<> CompletionQueue::resize(std::uint32_t depth) {
    if (depth < entries_.size()) {
        return refuse(std::errc::invalid_argument, "a CQ that holds {} completions cannot shrink to {}",
                      entries_.size(), depth);
    }
    entries_.resize(depth);
    return {};
}

void CompletionQueue::arm(bool solicited_only) {
    // A request for any completion outranks one for solicited completions, until its event has come.
    armed_ = std::max(armed_, solicited_only ? Armed::for_solicited : Armed::for_any);
}

void CompletionQueue::moderate(Moderation moderation) {
    moderation_ = moderation;
    // The new count may already have been passed.
    if (held_back_ != 0) notify();
}

void CompletionQueue::on_timer() {
    if (held_back_ != 0) notify();
}

void CompletionQueue::notify() {
    if (std::exchange(held_back_, 0) != 0) events_.stop_timer();
    armed_ = Armed::no;
    events_.notify();
}

}  // namespace weft
