// A group of connections under one lock, and the threads that take turns at making them progress.
//
// A thread that posts sends at once. A thread that finds its CQ empty looks at the network itself. The
// background thread does the rest, so a peer is served while the application sleeps or computes. It sleeps
// armed, and stands down only while sustained polling is doing its work (see docs/architecture.md).
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>

#include "core/settings.hpp"
#include "transport/transport.hpp"

namespace weft::provider {

// A mutex that a thread in a loop cannot keep from the others.
class ShardMutex {
public:
    void lock() {
        if (mutex_.try_lock()) return;
        waiters_.fetch_add(1, std::memory_order_relaxed);
        mutex_.lock();
        waiters_.fetch_sub(1, std::memory_order_relaxed);
    }
    bool try_lock() { return mutex_.try_lock(); }
    void unlock() { mutex_.unlock(); }

    // For a thread that will be back in a moment: whoever is waiting goes first.
    [[nodiscard]] std::unique_lock<ShardMutex> lock_after_others();
    void forget_waiters() { waiters_ = 0; }

private:
    std::mutex mutex_;
    std::atomic<int> waiters_{0};
};

class Shard;

// Runs its action under the shard's lock. The action may destroy the timer.
class Timer : Pinned {
public:
    Timer(Shard& shard, std::function<void()> action) : shard_(shard), action_(std::move(action)) {}
    ~Timer() { stop(); }

    void start(Duration delay) { start_at(Clock::now() + delay); }
    void start_at(Instant deadline);
    // As soon as any thread makes progress, but never from inside this call.
    void start_soon() { start_at(Instant{}); }
    // The same, but without waking anyone: when the application next polls in vain or makes a call that is
    // not a post, and at the latest after `Shard::longest_deferral`.
    void defer();
    void stop();
    [[nodiscard]] bool running() const { return running_; }

private:
    friend class Shard;
    using Queue = std::multimap<Instant, Timer*>;

    void enqueue(Instant deadline);

    Shard& shard_;
    std::function<void()> action_;
    bool running_ = false;
    Queue::iterator entry_;
    Queue::node_type spare_entry_;  // So that only the first start allocates.
};

// All but `mutex()` need the lock.
class Shard : Pinned {
public:
    static constexpr std::chrono::microseconds longest_deferral{100};

    explicit Shard(const Settings& settings) : settings_(settings) {}

    ShardMutex& mutex() { return mutex_; }
    // Opens the transport and starts the background thread at first use. Timers need that too.
    Result<transport::Transport*> transport();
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
    void note_post() { looks_in_a_row_ = 0; }
    // The application has asked for an event, so it is about to sleep.
    void note_arming();

    void after_fork_in_child();
    // The process is exiting. Takes the lock itself, and lets `last_words` use the transport once more.
    void finish(void (*last_words)());

private:
    friend class Timer;

    Result<> start_thread();
    [[noreturn]] void run();
    void run_timers(Instant now);
    void on_timer_started(Instant deadline);
    void on_deferred();
    void count_look();
    void review_polling();
    void set_polled(bool polled);

    const Settings& settings_;
    ShardMutex mutex_;
    std::unique_ptr<transport::Transport> transport_;
    FrameBatch batch_;
    Timer::Queue timers_;
    Instant sleeps_until_{};  // The background thread. In the past while it is awake.

    // It keeps running while work keeps being deferred, so that only the first deferral has to wake a thread.
    bool deferred_lately_ = false;
    Timer deferral_bound_{*this, [this] {
                              if (std::exchange(deferred_lately_, false))
                                  deferral_bound_.start(longest_deferral);
                          }};

    static constexpr unsigned min_looks_to_take_over = 16;
    bool polled_ = false;
    unsigned looks_to_take_over_ = min_looks_to_take_over;
    unsigned looks_in_a_row_ = 0;
    Instant first_look_;
    unsigned looks_since_review_ = 0;
    unsigned reviews_passed_ = 0;
    unsigned fruitless_looks_ = 0;
    Timer review_{*this, [this] { review_polling(); }};
};

}  // namespace weft::provider
