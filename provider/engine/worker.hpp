// A worker: some connections with their own lock, readiness set, timers, buffers and background thread.
//
// A thread that posts sends at once, and one that finds its CQ empty drives the worker itself. The background
// thread does the rest, so a peer is served while the application sleeps or computes.
#pragma once

#include <functional>
#include <map>

#include "provider/engine/progress_rule.hpp"
#include "provider/engine/worker_mutex.hpp"
#include "provider/engine/yield_policy.hpp"

namespace weft::provider {

class Worker;

// Leads to the worker that an object belongs to. That can change, but only while all workers are locked.
class WorkerRef : NonMovable {
public:
    explicit WorkerRef(Worker* worker) : next_(worker) {}

    [[nodiscard]] Worker& get() const;
    // Locks the worker that this leads to. With `after_waiters`, any thread that is waiting goes first.
    [[nodiscard]] std::unique_lock<WorkerMutex> lock(bool after_waiters = false) const;

protected:
    std::atomic<Worker*> next_;
};

// A timer runs its action under its worker's lock. The action may destroy the timer.
class Timer : NonMovable {
public:
    Timer(const WorkerRef& worker, std::function<void()> action)
        : worker_(worker), action_(std::move(action)) {}
    ~Timer() { stop(); }

    void start(Duration delay) { start_at(Clock::now() + delay); }
    void start_at(Instant deadline);
    // The action runs as one slice of work, when its turn comes, and never from inside this call.
    void start_soon() { start_at(soon); }
    // The action runs at the next poll of an empty CQ or call that is not a post, or after `limit`.
    // Under a lease, the lease is the limit.
    void hold(Duration limit);
    void stop();
    [[nodiscard]] bool running() const { return running_; }

private:
    friend class Worker;
    using Queue = std::multimap<Instant, Timer*>;
    static constexpr Instant held = Instant::min();
    static constexpr Instant soon{};

    void fire();

    const WorkerRef& worker_;
    std::function<void()> action_;
    bool running_ = false;
    Queue::iterator entry_;
    Queue::node_type spare_entry_;  // Only the first start allocates.
};

// Unless a comment says otherwise, a call needs the lock.
class Worker : public WorkerRef {
public:
    using OpenTransport = Result<std::unique_ptr<transport::Transport>> (*)(const Settings&);

    Worker(unsigned index, const Settings& settings, OpenTransport open, const transport::Traits& traits);

    WorkerMutex& mutex() { return mutex_; }
    [[nodiscard]] unsigned index() const { return mutex_.index(); }
    // Opens the transport and starts the background thread at first use. Timers need that thread too.
    Result<transport::Transport*> transport();
    [[nodiscard]] transport::Transport* opened_transport() const { return transport_.get(); }
    // The batch is scratch space, good until the lock is released.
    FrameBatch& batch() { return batch_; }

    // An application thread drives the worker for one slice. Returns whether there was any work.
    bool poll();
    // Tells whether the worker has traffic that this thread should serve while it polls other workers in
    // vain. Only the thread that used it last is asked, so threads do not meet on each other's locks.
    [[nodiscard]] bool wants_help_from(pid_t thread) const {
        return helper_.load(std::memory_order_relaxed) == thread;
    }
    // The number of polls that found no held post to send.
    [[nodiscard]] std::uint64_t waits() const { return waits_; }
    YieldPolicy& yield_policy() { return yield_policy_; }
    // Returns whether any were held.
    bool send_held_posts();
    // A QP has sent its held posts itself, so the timer may not be needed.
    void end_hold();

    // These tell the progress rule what the application does.
    void on_other_activity();
    void on_arm();
    bool on_sleep();
    void on_wake();

    // Takes over the other's connections and timers, and all that leads to it. Both must be locked.
    void absorb(Worker& other);
    void after_fork_in_child();

private:
    friend class Timer;
    friend class WorkerRef;

    [[noreturn]] void run();
    bool run_slice();
    void run_expired_timers(Instant now);
    [[nodiscard]] Instant next_deadline() const;
    void wake_background_thread(Instant deadline);
    [[nodiscard]] bool has_held_posts() const {
        return !timers_.empty() && timers_.begin()->first == Timer::held;
    }
    void on_lease_end();
    void renew_lease_early();
    void apply_rule();
    void ask_for_help(bool wanted);

    const Settings& settings_;
    OpenTransport open_transport_;
    WorkerMutex mutex_;
    std::unique_ptr<transport::Transport> transport_;
    FrameBatch batch_;
    Timer::Queue timers_;
    bool is_background_awake_ = false;
    std::uint64_t waits_ = 0;
    YieldPolicy yield_policy_;
    ProgressRule rule_;
    transport::Owner owner_ = transport::Owner::background;  // As the transport was last told.
    pid_t last_user_ = 0;
    Timer lease_{*this, [this] { on_lease_end(); }};
    Timer hold_{*this, [this] { send_held_posts(); }};
    alignas(64) std::atomic<pid_t> helper_{0};  // Other workers' threads read this at every poll.
};

inline Worker& WorkerRef::get() const {
    Worker* worker = next_.load(std::memory_order_acquire);
    // A worker leads to itself, until it has been absorbed.
    while (worker->next_.load(std::memory_order_acquire) != worker) worker = worker->next_;
    return *worker;
}

}  // namespace weft::provider
