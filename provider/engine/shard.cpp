#include "provider/engine/shard.hpp"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>

#include "core/refusal.hpp"
#include "core/system.hpp"
#include "core/thread.hpp"
#include "provider/tap/tap.hpp"
#include "transport/open.hpp"

namespace weft::provider {
namespace {

using namespace std::chrono_literals;

// Polling is sustained while looks come at least this often.
constexpr Duration longest_gap = 250us;
// A review interrupts a spinning thread, so they grow rarer while polling goes on.
constexpr Duration first_review = 1ms;
constexpr unsigned max_review_doublings = 2;
constexpr unsigned max_looks_to_take_over = 4096;
constexpr Duration first_deferral_bound = 100us;
constexpr unsigned max_deferral_rounds = 10;
constexpr unsigned looks_between_yields = 128;
// A look at a DPDK port makes no system call, so it takes many more of them to outlast a round trip.
constexpr unsigned dpdk_looks_between_yields = 4096;
constexpr Duration look_in_after = 1s;

// Since Linux 6.12, a waking thread preempts a spinning one at once only if its time slice is shorter.
void ask_for_short_slices() {
    struct SchedulerAttributes {
        std::uint32_t size = sizeof(SchedulerAttributes);
        std::uint32_t policy = SCHED_OTHER;
        std::uint64_t flags = 0;
        std::int32_t nice = getpriority(PRIO_PROCESS, 0);
        std::uint32_t priority = 0;
        std::uint64_t slice_ns = 100'000;
        std::uint64_t deadline = 0;
        std::uint64_t period = 0;
    } attributes;
    if (sched_getscheduler(0) == SCHED_OTHER) (void)sys::call(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace

void Timer::enqueue(Instant deadline) {
    stop();
    if (spare_entry_) {
        spare_entry_.key() = deadline;
        entry_ = shard_.timers_.insert(std::move(spare_entry_));
    } else {
        entry_ = shard_.timers_.emplace(deadline, this);
    }
    running_ = true;
}

void Timer::start_at(Instant deadline) {
    enqueue(deadline);
    shard_.on_timer_started(deadline);
}

void Timer::defer() {
    if (running_) return;
    enqueue(Instant{});
    shard_.on_deferred();
}

void Timer::stop() {
    if (std::exchange(running_, false)) spare_entry_ = shard_.timers_.extract(entry_);
}

void Shard::on_timer_started(Instant deadline) {
    const bool poller_will_run_it = keeper_ == Keeper::poller && deadline == Instant{};
    if (!transport_ || deadline >= sleeps_until_ || poller_will_run_it) return;
    sleeps_until_ = Instant{};
    transport_->wake();
}

void Shard::on_deferred() {
    deferred_lately_ = true;
    if (!deferral_bound_.running()) deferral_bound_.start(first_deferral_bound);
}

// Each bound interrupts a thread that is busy posting, so they grow rarer while the stream goes on.
void Shard::on_deferral_bound() {
    deferral_rounds_ =
        std::exchange(deferred_lately_, false) ? std::min(deferral_rounds_ + 1, max_deferral_rounds) : 0;
    if (deferral_rounds_ != 0) deferral_bound_.start(first_deferral_bound * deferral_rounds_);
}

bool Shard::run_due_work() {
    if (timers_.empty() || timers_.begin()->first != Instant{}) return false;
    run_timers(Instant{});
    return true;
}

void Shard::run_timers(Instant now) {
    // Counted, so that an action that starts its timer again does not keep the lock.
    for (std::size_t left = timers_.size(); left != 0 && !timers_.empty(); --left) {
        const auto [deadline, timer] = *timers_.begin();
        if (deadline > now) return;
        timer->stop();
        const std::function<void()> action = timer->action_;
        action();
    }
}

Result<transport::Transport*> Shard::transport() {
    if (!transport_) {
        auto opened = transport::open(settings_);
        if (!opened) return failure(opened.error());
        transport_ = tap::wrap(std::move(*opened));
        if (const auto started = start_thread(); !started) {
            transport_.reset();
            return failure(started.error());
        }
    }
    return transport_.get();
}

Result<> Shard::start_thread() {
    const auto started =
        start_quiet_thread([](void* shard) -> void* { static_cast<Shard*>(shard)->run(); }, this);
    if (started) return {};
    return refuse(started.error(), "cannot start the background thread: {}", log::describe(started.error()));
}

void Shard::run() {
    pthread_setname_np(pthread_self(), "weft");
    ask_for_short_slices();
    for (Instant looks_in_at = never;;) {
        std::unique_lock lock{mutex_, std::defer_lock};
        const bool was_busy = mutex_.has_waiters() || !lock.try_lock();
        if (was_busy) lock = mutex_.lock_after_others();
        found_busy_ = was_busy;
        transport::Transport& transport = *transport_;
        sleeps_until_ = Instant{};
        try {
            transport.dispatch();
            if (!timers_.empty()) run_timers(Clock::now());
        } catch (const std::bad_alloc&) {
            transport.wake();  // There is nobody to tell. Other connections go on.
        }
        // Unless it was idle before, it looks in again by itself, so that a long timer need not wake it.
        const Instant now = Clock::now();
        const bool was_idle = now >= std::exchange(looks_in_at, now + look_in_after);
        const Instant deadline = sleeps_until_ = std::min(next_deadline(), was_idle ? never : looks_in_at);
        lock.unlock();
        transport.wait(deadline);
    }
}

// What is due for the next thread that comes is left to one that keeps polling.
Instant Shard::next_deadline() const {
    const auto first = keeper_ == Keeper::poller ? timers_.upper_bound(Instant{}) : timers_.begin();
    return first == timers_.end() ? never : first->first;
}

bool Shard::poll() {
    if (!transport_) return false;
    ++looks_since_review_;
    if (keeper_ != Keeper::poller) {
        // Looks are rare while each has to wait for the background thread, however hard a program polls.
        if (sleeps_until_ == Instant{} && looks_.length() > 1) looks_.restart_clock();
        if (looks_.extend(looks_to_take_over_)) set_keeper(Keeper::poller);
    }
    const bool had_due_work = run_due_work();
    if (transport_->poll() || had_due_work) {
        fruitless_looks_ = 0;
        return false;
    }
    const bool dpdk = settings_.transport == TransportKind::dpdk;
    return ++fruitless_looks_ % (dpdk ? dpdk_looks_between_yields : looks_between_yields) == 0;
}

bool Shard::Streak::extend(unsigned needed) {
    if (length_++ == 1) start_ = Clock::now();
    return length_ >= needed && Clock::now() - start_ < longest_gap * std::exchange(length_, 0);
}

bool Shard::note_sleep() {
    if (!transport_ || has_stand_in_) return false;
    if (keeper_ == Keeper::background && sleeps_.extend(looks_to_take_over_)) set_keeper(Keeper::sleeper);
    return keeper_ == Keeper::sleeper;
}

std::size_t Shard::lend_sockets(std::span<pollfd> room) {
    return keeper_ == Keeper::sleeper ? transport_->lend(room) : 0;
}

void Shard::serve_lent_sockets() {
    ++looks_since_review_;
    try {
        transport_->poll();
    } catch (const std::bad_alloc&) {
        set_keeper(Keeper::background);
    }
}

void Shard::end_standing_in(bool sleeps_on) {
    has_stand_in_ = false;
    if (sleeps_on && keeper_ == Keeper::sleeper) set_keeper(Keeper::background);
}

void Shard::review_polling() {
    const Duration period = first_review * (1U << std::min(reviews_passed_, max_review_doublings));
    // Large transfers make each look long. The thread is then found in the middle of one.
    const unsigned looks = std::exchange(looks_since_review_, 0);
    if (looks >= period / longest_gap || (looks != 0 && found_busy_)) {
        ++reviews_passed_;
        return review_.start(first_review * (1U << std::min(reviews_passed_, max_review_doublings)));
    }
    // Polling stopped without notice, and peers have waited for this review. If it was brief, it may well
    // happen again, so ask for more before the next take-over.
    looks_to_take_over_ = reviews_passed_ > max_review_doublings
                              ? min_looks_to_take_over
                              : std::min(looks_to_take_over_ * 4, max_looks_to_take_over);
    set_keeper(Keeper::background);
}

void Shard::note_arming() {
    looks_.end();
    if (keeper_ == Keeper::poller) set_keeper(Keeper::background);
}

void Shard::set_keeper(Keeper keeper) {
    keeper_ = keeper;
    transport_->set_polled(keeper == Keeper::poller);
    looks_since_review_ = reviews_passed_ = 0;
    if (keeper != Keeper::background) return review_.start(first_review);
    review_.stop();
    if (!timers_.empty()) on_timer_started(timers_.begin()->first);
}

// The child has no background thread, and must not touch the parent's connections.
void Shard::after_fork_in_child() {
    mutex_.after_fork_in_child();
    review_.stop();
    keeper_ = Keeper::background;
    has_stand_in_ = false;
    sleeps_until_ = Instant{};
    if (transport_) transport_.release()->abandon();
}

}  // namespace weft::provider
