#include "provider/engine/worker.hpp"

#include <sched.h>
#include <sys/resource.h>

#include "core/base/system.hpp"
#include "core/base/thread.hpp"
#include "core/settings/refusal.hpp"
#include "provider/engine/thread_turn.hpp"

namespace weft::provider {
namespace {

using transport::Owner;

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
    (void)sys::call(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace

std::unique_lock<WorkerMutex> WorkerRef::lock(bool after_waiters) const {
    for (;;) {
        Worker& worker = get();
        if (after_waiters) worker.mutex().let_waiters_go_first();
        std::unique_lock locked{worker.mutex()};
        if (&get() == &worker) return locked;
    }
}

void Timer::start_at(Instant deadline) {
    stop();
    Worker& worker = worker_.get();
    if (spare_entry_) {
        spare_entry_.key() = deadline;
        entry_ = worker.timers_.insert(std::move(spare_entry_));
    } else {
        entry_ = worker.timers_.emplace(deadline, this);
    }
    running_ = true;
    // A thread that holds the lease runs the slices in its polls.
    if (deadline == held || (deadline == soon && worker.owner_ == Owner::poller)) return;
    worker.wake_background_thread(deadline);
}

void Timer::hold(Duration limit) {
    start_at(held);
    Worker& worker = worker_.get();
    if (worker.owner_ == Owner::poller) return;
    const Instant deadline = Clock::now() + limit;
    if (!worker.hold_.running_ || deadline < worker.hold_.entry_->first) worker.hold_.start_at(deadline);
}

void Timer::stop() {
    if (std::exchange(running_, false)) spare_entry_ = worker_.get().timers_.extract(entry_);
}

void Timer::fire() {
    stop();
    const std::function<void()> action = action_;
    action();
}

Worker::Worker(unsigned index, const Settings& settings, OpenTransport open, const transport::Traits& traits)
    : WorkerRef(this),
      settings_(settings),
      open_transport_(open),
      mutex_(index),
      yield_policy_(traits.polls_between_yields) {}

Result<transport::Transport*> Worker::transport() {
    if (transport_) return transport_.get();
    auto opened = open_transport_(settings_);
    if (!opened) return failure(opened.error());
    const auto started =
        start_quiet_thread([](void* worker) -> void* { static_cast<Worker*>(worker)->run(); }, this);
    if (!started)
        return refuse(started.error(), "cannot start the background thread: {}",
                      log::describe(started.error()));
    transport_ = std::move(*opened);
    return transport_.get();
}

void Worker::run() {
    pthread_setname_np(pthread_self(), "weft");
    ask_for_short_slices();
    for (;;) {
        const bool was_in_use = mutex_.is_held();
        mutex_.let_waiters_go_first();
        std::unique_lock lock{mutex_};
        is_background_awake_ = true;
        if (was_in_use) rule_.on_found_in_use();
        try {
            const Instant start = Clock::now();
            run_expired_timers(start);
            bool found_work = transport_->dispatch();
            if (owner_ != Owner::poller) found_work |= run_slice();
            if (found_work && owner_ == Owner::background) {
                rule_.on_work(Clock::now() - start);
                ask_for_help(true);
            }
            apply_rule();
        } catch (const std::bad_alloc&) {
            transport_->wake_at(Timer::soon);  // There is nobody to tell, and other connections go on.
        }
        is_background_awake_ = false;
        const Instant deadline = next_deadline();
        if (deadline <= Timer::soon) continue;
        transport_->wake_at(deadline);
        lock.unlock();
        transport_->wait();
    }
}

Instant Worker::next_deadline() const {
    const bool skips_held = owner_ == Owner::poller || hold_.running();
    const auto first = !skips_held ? timers_.begin()
                                   : timers_.upper_bound(owner_ == Owner::poller ? Timer::soon : Timer::held);
    return first == timers_.end() ? never : first->first;
}

void Worker::wake_background_thread(Instant deadline) {
    if (transport_ && !is_background_awake_) transport_->wake_at(deadline);
}

bool Worker::send_held_posts() {
    if (!has_held_posts()) return false;
    while (has_held_posts()) timers_.begin()->second->fire();
    end_hold();
    return true;
}

// Putting the alarm off costs less than waking the background thread in vain.
void Worker::end_hold() {
    if (has_held_posts() || !hold_.running()) return;
    hold_.stop();
    if (transport_) transport_->postpone_wake(next_deadline());
}

// Transfers take turns, so a large one delays the others by one slice.
bool Worker::run_slice() {
    const bool sent = !hold_.running() && send_held_posts();
    const auto first = timers_.lower_bound(Timer::soon);
    if (first == timers_.end() || first->first != Timer::soon) return sent;
    first->second->fire();
    return true;
}

void Worker::run_expired_timers(Instant now) {
    // The runs are counted, so that an action which starts its timer again does not keep the lock.
    for (std::size_t left = timers_.size(); left != 0; --left) {
        const auto first = timers_.upper_bound(Timer::soon);
        if (first == timers_.end() || first->first > now) return;
        first->second->fire();
    }
}

bool Worker::poll() {
    bool found_work = send_held_posts();
    if (!found_work) ++waits_;
    found_work |= run_slice();
    if (!transport_) return found_work;
    found_work |= transport_->poll();
    rule_.on_poll(found_work);
    apply_rule();
    last_user_ = this_thread();
    ask_for_help(owner_ == Owner::poller);
    if (rule_.may_renew()) renew_lease_early();
    return found_work;
}

// Then the background thread need not interrupt a program that keeps polling.
void Worker::renew_lease_early() {
    if (lease_.entry_->first - Clock::now() > tuning::lease / 2) return;
    on_lease_end();
    transport_->postpone_wake(next_deadline());
}

void Worker::ask_for_help(bool wanted) {
    const pid_t helper = wanted ? last_user_ : 0;
    if (!wants_help_from(helper)) helper_.store(helper, std::memory_order_relaxed);
}

void Worker::on_other_activity() {
    rule_.on_other_activity();
    const pid_t thread = this_thread();
    if (std::exchange(last_user_, thread) != thread) ask_for_help(false);
}

void Worker::on_arm() {
    send_held_posts();
    rule_.on_arm();
    last_user_ = this_thread();
    ask_for_help(false);
    apply_rule();
}

bool Worker::on_sleep() {
    if (!transport_ || transport_->descriptor() < 0 || !rule_.on_sleep()) return false;
    apply_rule();
    return true;
}

void Worker::on_wake() {
    rule_.on_wake();
    apply_rule();
}

void Worker::on_lease_end() {
    rule_.on_lease_end();
    apply_rule();
    if (owner_ != Owner::background) lease_.start(tuning::lease);
}

void Worker::apply_rule() {
    if (rule_.owner() == owner_) return;
    const Owner before = std::exchange(owner_, rule_.owner());
    transport_->set_owner(owner_);
    if (owner_ != Owner::background && !lease_.running()) lease_.start(tuning::lease);
    if (before == Owner::poller) wake_background_thread(next_deadline());
}

void Worker::absorb(Worker& other) {
    other.send_held_posts();
    other.lease_.stop();
    other.hold_.stop();
    other.rule_ = {};
    other.apply_rule();
    other.ask_for_help(false);
    if (other.transport_) transport_->absorb(*other.transport_);
    while (!other.timers_.empty()) {
        auto entry = other.timers_.extract(other.timers_.begin());
        Timer* timer = entry.mapped();
        timer->entry_ = timers_.insert(std::move(entry));
    }
    other.next_ = this;
    wake_background_thread(next_deadline());
}

// The child has no background thread, and must not touch the parent's connections.
void Worker::after_fork_in_child() {
    mutex_.after_fork_in_child();
    lease_.stop();
    rule_ = {};
    owner_ = Owner::background;
    if (transport_) transport_.release()->abandon();
}

}  // namespace weft::provider
