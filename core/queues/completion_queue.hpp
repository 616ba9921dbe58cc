// A completion queue, with the arming and moderation that decide when a completion raises an event.
#pragma once

#include "core/base/ring.hpp"
#include "core/base/time.hpp"
#include "core/queues/send_queue.hpp"

namespace weft {

struct Completion {
    ibv_wc wc;
    std::uint64_t timestamp;
    // Polling this completion frees the slots before `next_position`. The queue is null for a receive.
    SendQueue* send_queue;
    SendQueue::Position next_position;
    bool is_solicited = false;
};

// What a CQ needs from its owner. None of these may call back into a queue.
class CompletionEvents : public Interface {
public:
    virtual void notify() = 0;
    virtual void overrun() = 0;
    // The owner calls `CompletionQueue::on_timer` after the delay, unless the timer is stopped.
    virtual void start_timer(Duration delay) = 0;
    virtual void stop_timer() = 0;
    virtual std::uint64_t timestamp() = 0;
    // Returns whether a new completion is to stay out of sight until `CompletionQueue::reveal`.
    virtual bool hides_completion() { return false; }
};

// An event waits until `count` completions have come, or `period` has passed since the first.
struct Moderation {
    std::uint16_t count = 0;              // With 0, the period alone decides.
    std::chrono::microseconds period{0};  // With 0, no event waits, since nothing else would end the wait.
};

class CompletionQueue : NonMovable {
public:
    CompletionQueue(std::uint32_t depth, CompletionEvents& events) : entries_(depth), events_(events) {}

    [[nodiscard]] bool empty() const { return entries_.size() == hidden_; }
    [[nodiscard]] std::uint32_t size() const { return static_cast<std::uint32_t>(entries_.size()); }
    [[nodiscard]] bool overrun() const { return overrun_; }
    [[nodiscard]] std::uint32_t depth() const { return static_cast<std::uint32_t>(entries_.capacity()); }

    // A completion that finds the queue full is lost, and so is every later one.
    void push(Completion completion, bool solicited);
    Completion pop();
    void reveal();
    // Call this after a poll that took completions.
    void remind_of_leftovers();
    // Forgets the completions of a QP that is being reset or destroyed.
    void purge(std::uint32_t qp_number);
    Result<> resize(std::uint32_t depth);

    void arm(bool solicited_only);
    void moderate(Moderation moderation);
    void on_timer();

private:
    enum class Armed : std::uint8_t { no, for_solicited, for_any };

    void announce(const Completion& completion);
    void notify();

    Ring<Completion> entries_;
    CompletionEvents& events_;
    Armed armed_ = Armed::no;
    Moderation moderation_;
    std::uint32_t held_back_ = 0;  // Completions whose event is being delayed.
    std::uint32_t hidden_ = 0;     // These are the newest entries.
    bool overrun_ = false;
};

}  // namespace weft
