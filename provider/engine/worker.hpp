// A group of connections under one lock, and the threads that take turns at making them progress.
//
// A thread that posts sends at once. A thread that finds its CQ empty looks at the network itself. The
// background thread does the rest, so a peer is served while the application sleeps or computes. It sleeps
// armed, and stands down only while sustained polling is doing its work (see docs/architecture.md).
#pragma once

#include <functional>
#include <map>

#include "core/settings/settings.hpp"
#include "provider/engine/mutex.hpp"
#include "transport/transport.hpp"

namespace weft::provider {

class Worker;

// Runs its action under the worker's lock. The action may destroy the timer.
class Timer : NonMovable {
public:
    Timer(Worker& worker, std::function<void()> action) : worker_(worker), action_(std::move(action)) {}
    ~Timer() { stop(); }

    void start(Duration delay) { start_at(Clock::now() + delay); }
    void start_at(Instant deadline);
    // As soon as any thread makes progress, but never from inside this call.
    void start_soon() { start_at(Instant{}); }
    // The same, but without waking anyone: when the application next polls in vain or makes a call that is
    // not a post, and at the latest after 100 µs, or 1 ms at the end of a long stream.
    void defer();
    void stop();
    [[nodiscard]] bool running() const { return running_; }

private:
    friend class Worker;
    using Queue = std::multimap<Instant, Timer*>;

    void enqueue(Instant deadline);

    Worker& worker_;
    std::function<void()> action_;
    bool running_ = false;
    Queue::iterator entry_;
    Queue::node_type spare_entry_;  // So that only the first start allocates.
};

// All but `mutex()` need the lock.
class Worker : NonMovable {
public:
    using OpenTransport = Result<std::unique_ptr<transport::Transport>> (*)(const Settings&);

    Worker(const Settings& settings, OpenTransport open_transport, unsigned polls_between_yields)
        : settings_(settings), open_transport_(open_transport), polls_between_yields_(polls_between_yields) {}

    WorkerMutex& mutex() { return mutex_; }
    // Opens the transport and starts the background thread at first use. Timers need that too.
    Result<transport::Transport*> transport();
    // Null until then.
    [[nodiscard]] transport::Transport* opened_transport() const { return transport_.get(); }
    void count(NamedCounts& counts) const {
        if (transport_) transport_->count(counts);
    }
    // Scratch space, good until the lock is released.
    FrameBatch& batch() { return batch_; }

    // An application thread has found its CQ empty. Returns whether it should yield the processor, once it
    // has released the lock, in case what it is waiting for needs the same one.
    bool poll();
    // Runs what is waiting for the next thread that comes. Returns whether there was anything.
    bool run_due_work();
    // A program that posts, polls once and then spins on memory is not one that keeps polling.
    void note_post() { polls_.end(); }
    // The application has asked for an event, so it is about to sleep.
    void note_arming();

    // An application thread is about to sleep until an event comes. Returns whether threads do that so often
    // that it should stand in for the background thread meanwhile (inline_waiter.hpp).
    bool note_sleep();
    [[nodiscard]] bool is_owned_by_sleeper() const { return owner_ == ProgressOwner::sleeper; }
    // Returns false if another thread already does.
    bool begin_inline_wait() { return !std::exchange(has_inline_waiter_, true); }
    std::size_t lend_sockets(std::span<pollfd> room);
    void serve_lent_sockets();
    // A thread that has had its event is trusted to come back. One that `sleeps_on` is not.
    void end_inline_wait(bool sleeps_on);

    void after_fork_in_child();

private:
    friend class Timer;

    // Who looks after the busiest connections.
    enum class ProgressOwner : std::uint8_t { background, sleeper, poller };

    // Tells whether something has happened often enough, and quickly enough, to be relied on.
    class Streak {
    public:
        bool extend(unsigned needed);
        void end() { length_ = 0; }
        void restart_clock() { start_ = Clock::now(); }
        [[nodiscard]] unsigned length() const { return length_; }

    private:
        unsigned length_ = 0;
        Instant start_;
    };

    Result<> start_thread();
    [[noreturn]] void run();
    void run_timers(Instant now);
    [[nodiscard]] Instant next_deadline() const;
    void on_timer_started(Instant deadline);
    void on_deferred();
    void on_deferral_bound();
    void review_polling();
    void set_owner(ProgressOwner owner);

    const Settings& settings_;
    OpenTransport open_transport_;
    unsigned polls_between_yields_;
    WorkerMutex mutex_;
    std::unique_ptr<transport::Transport> transport_;
    FrameBatch batch_;
    Timer::Queue timers_;
    Instant sleeps_until_{};  // The background thread. In the past while it is awake.

    // It keeps running while work keeps being deferred, so that only the first deferral has to wake a thread.
    bool deferred_lately_ = false;
    unsigned deferral_rounds_ = 0;
    Timer deferral_bound_{*this, [this] { on_deferral_bound(); }};

    static constexpr unsigned min_polls_to_take_over = 16;
    ProgressOwner owner_ = ProgressOwner::background;
    bool has_inline_waiter_ = false;
    bool found_busy_ = false;  // The background thread had to wait for the lock.
    unsigned polls_to_take_over_ = min_polls_to_take_over;
    Streak polls_;
    Streak sleeps_;
    unsigned polls_since_review_ = 0;
    unsigned reviews_passed_ = 0;
    unsigned fruitless_polls_ = 0;
    Timer review_{*this, [this] { review_polling(); }};
};

}  // namespace weft::provider
