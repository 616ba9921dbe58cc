#include "provider/engine/worker.hpp"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>

#include "core/base/system.hpp"
#include "core/base/thread.hpp"
#include "core/settings/refusal.hpp"

namespace weft::provider {
namespace {

using namespace std::chrono_literals;

// Polling is sustained while looks come at least this often.
constexpr Duration longest_gap = 250us;
// A review interrupts a spinning thread, so they grow rarer while polling goes on.
constexpr Duration first_review = 1ms;
constexpr unsigned max_review_doublings = 2;
constexpr unsigned max_polls_to_take_over = 4096;
constexpr Duration first_deferral_bound = 100us;
constexpr unsigned max_deferral_rounds = 10;
constexpr Duration longest_busy_sleep = 1s;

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
        entry_ = worker_.timers_.insert(std::move(spare_entry_));
    } else {
        entry_ = worker_.timers_.emplace(deadline, this);
    }
    running_ = true;
}

void Timer::start_at(Instant deadline) {
    enqueue(deadline);
    worker_.on_timer_started(deadline);
}

void Timer::defer() {
    if (running_) return;
    enqueue(Instant{});
    worker_.on_deferred();
}

void Timer::stop() {
    if (std::exchange(running_, false)) spare_entry_ = worker_.timers_.extract(entry_);
}

void Worker::on_timer_started(Instant deadline) {
    const bool poller_will_run_it = owner_ == ProgressOwner::poller && deadline == Instant{};
    if (!transport_ || deadline >= sleeps_until_ || poller_will_run_it) return;
    sleeps_until_ = Instant{};
    transport_->wake();
}

void Worker::on_deferred() {
    deferred_lately_ = true;
    if (!deferral_bound_.running()) deferral_bound_.start(first_deferral_bound);
}

// Each bound interrupts a thread that is busy posting, so they grow rarer while the stream goes on.
void Worker::on_deferral_bound() {
    deferral_rounds_ =
        std::exchange(deferred_lately_, false) ? std::min(deferral_rounds_ + 1, max_deferral_rounds) : 0;
    if (deferral_rounds_ != 0) deferral_bound_.start(first_deferral_bound * deferral_rounds_);
}

bool Worker::run_due_work() {
    if (timers_.empty() || timers_.begin()->first != Instant{}) return false;
    run_timers(Instant{});
    return true;
}

void Worker::run_timers(Instant now) {
    // Counted, so that an action that starts its timer again does not keep the lock.
    for (std::size_t left = timers_.size(); left != 0 && !timers_.empty(); --left) {
        const auto [deadline, timer] = *timers_.begin();
        if (deadline > now) return;
        timer->stop();
        const std::function<void()> action = timer->action_;
        action();
    }
}

Result<transport::Transport*> Worker::transport() {
    if (!transport_) {
        auto opened = open_transport_(settings_);
        if (!opened) return failure(opened.error());
        transport_ = std::move(*opened);
        if (const auto started = start_thread(); !started) {
            transport_.reset();
            return failure(started.error());
        }
    }
    return transport_.get();
}

Result<> Worker::start_thread() {
    const auto started =
        start_quiet_thread([](void* worker) -> void* { static_cast<Worker*>(worker)->run(); }, this);
    if (started) return {};
    return refuse(started.error(), "cannot start the background thread: {}", log::describe(started.error()));
}

void Worker::run() {
    pthread_setname_np(pthread_self(), "weft");
    ask_for_short_slices();
    for (Instant wakes_at = never;;) {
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
        const bool was_idle = now >= std::exchange(wakes_at, now + longest_busy_sleep);
        const Instant deadline = sleeps_until_ = std::min(next_deadline(), was_idle ? never : wakes_at);
        lock.unlock();
        transport.wait(deadline);
    }
}

// What is due for the next thread that comes is left to one that keeps polling.
Instant Worker::next_deadline() const {
    const auto first = owner_ == ProgressOwner::poller ? timers_.upper_bound(Instant{}) : timers_.begin();
    return first == timers_.end() ? never : first->first;
}

bool Worker::poll() {
    if (!transport_) return false;
    ++polls_since_review_;
    if (owner_ != ProgressOwner::poller) {
        // Looks are rare while each has to wait for the background thread, however hard a program polls.
        if (sleeps_until_ == Instant{} && polls_.length() > 1) polls_.restart_clock();
        if (polls_.extend(polls_to_take_over_)) set_owner(ProgressOwner::poller);
    }
    const bool had_due_work = run_due_work();
    if (transport_->poll() || had_due_work) {
        fruitless_polls_ = 0;
        return false;
    }
    return ++fruitless_polls_ % polls_between_yields_ == 0;
}

bool Worker::Streak::extend(unsigned needed) {
    if (length_++ == 1) start_ = Clock::now();
    return length_ >= needed && Clock::now() - start_ < longest_gap * std::exchange(length_, 0);
}

bool Worker::note_sleep() {
    if (!transport_ || has_inline_waiter_) return false;
    if (owner_ == ProgressOwner::background && sleeps_.extend(polls_to_take_over_))
        set_owner(ProgressOwner::sleeper);
    return owner_ == ProgressOwner::sleeper;
}

std::size_t Worker::lend_sockets(std::span<pollfd> room) {
    return owner_ == ProgressOwner::sleeper ? transport_->lend(room) : 0;
}

void Worker::serve_lent_sockets() {
    ++polls_since_review_;
    try {
        transport_->poll();
    } catch (const std::bad_alloc&) {
        set_owner(ProgressOwner::background);
    }
}

void Worker::end_inline_wait(bool sleeps_on) {
    has_inline_waiter_ = false;
    if (sleeps_on && owner_ == ProgressOwner::sleeper) set_owner(ProgressOwner::background);
}

void Worker::review_polling() {
    const Duration period = first_review * (1U << std::min(reviews_passed_, max_review_doublings));
    // Large transfers make each look long. The thread is then found in the middle of one.
    const unsigned looks = std::exchange(polls_since_review_, 0);
    if (looks >= period / longest_gap || (looks != 0 && found_busy_)) {
        ++reviews_passed_;
        return review_.start(first_review * (1U << std::min(reviews_passed_, max_review_doublings)));
    }
    // Polling stopped without notice, and peers have waited for this review. If it was brief, it may well
    // happen again, so ask for more before the next take-over.
    polls_to_take_over_ = reviews_passed_ > max_review_doublings
                              ? min_polls_to_take_over
                              : std::min(polls_to_take_over_ * 4, max_polls_to_take_over);
    set_owner(ProgressOwner::background);
}

void Worker::note_arming() {
    polls_.end();
    if (owner_ == ProgressOwner::poller) set_owner(ProgressOwner::background);
}

void Worker::set_owner(ProgressOwner owner) {
    owner_ = owner;
    transport_->set_polled(owner == ProgressOwner::poller);
    polls_since_review_ = reviews_passed_ = 0;
    if (owner != ProgressOwner::background) return review_.start(first_review);
    review_.stop();
    if (!timers_.empty()) on_timer_started(timers_.begin()->first);
}

// The child has no background thread, and must not touch the parent's connections.
void Worker::after_fork_in_child() {
    mutex_.after_fork_in_child();
    review_.stop();
    owner_ = ProgressOwner::background;
    has_inline_waiter_ = false;
    sleeps_until_ = Instant{};
    if (transport_) transport_.release()->abandon();
}

}  // namespace weft::provider
