#include "provider/engine/inline_waiter.hpp"

#include <algorithm>
#include <csignal>

#include "core/base/system.hpp"

namespace weft::provider {
namespace {

using namespace std::chrono_literals;

// Together these bound how long a cancellation waits.
constexpr Duration longest_sleep = 5ms;
constexpr int max_wakings = 64;
// For a thread that was expected back. Longer than the time between reviews, so that it wakes nobody.
constexpr Duration longest_withholding = 5ms;
constexpr Duration time_between_surveys = 100ms;

// A signal ends poll whether or not its handler asks for a read to be restarted, and nothing tells which
// signal it was. So a thread stands in only while the handlers agree.
struct Handlers {
    bool some_restart = false;
    bool some_interrupt = false;

    static Handlers survey() {
        constexpr std::array faults{SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS, SIGABRT};
        const int saved = errno;
        Handlers found;
        for (int number = 1; number < NSIG; ++number) {
            struct sigaction action{};
            if (std::ranges::count(faults, number) != 0 || sigaction(number, nullptr, &action) != 0) continue;
            if (action.sa_handler == SIG_DFL && (action.sa_flags & SA_RESETHAND) == 0) continue;
            if (action.sa_handler == SIG_IGN) continue;
            ((action.sa_flags & SA_RESTART) != 0 ? found.some_restart : found.some_interrupt) = true;
        }
        errno = saved;
        return found;
    }
};

}  // namespace

bool InlineWaiter::may_begin() {
    if (!worker_.note_sleep()) return false;
    if (const Instant now = Clock::now(); now >= signals_known_until_) {
        const Handlers handlers = Handlers::survey();
        signals_agree_ = !handlers.some_restart || !handlers.some_interrupt;
        signals_known_until_ = now + time_between_surveys;
    }
    return signals_agree_ && worker_.begin_inline_wait();
}

Result<> InlineWaiter::serve_until_event(const std::shared_ptr<Channel>& channel,
                                         std::unique_lock<WorkerMutex>& lock) {
    if (!may_begin()) return {};
    adopt(channel);
    const auto is_waiting = [&] { return channel->size() == 0 && channel->fd() >= 0; };
    std::array<pollfd, 16> watched{};
    timespec left = sys::to_timespec(longest_sleep);  // The kernel counts it down.
    Result<long> ready = 1;
    for (int wakings = 0; wakings < max_wakings && ready.value_or(0) > 0 && is_waiting(); ++wakings) {
        if (worker_.run_due_work()) continue;
        watched[0] = {.fd = channel->fd(), .events = POLLIN};
        const std::size_t lent = worker_.lend_sockets(std::span{watched}.subspan(1));
        if (lent == 0) break;
        lock.unlock();
        ready = sys::call(SYS_ppoll, watched.data(), 1 + lent, &left, nullptr, 0);
        lock.lock();
        if (ready.value_or(0) > 0) worker_.serve_lent_sockets();
    }
    worker_.end_inline_wait(is_waiting());
    if (!ready && ready.error() == std::errc::interrupted && Handlers::survey().some_interrupt)
        return failure(std::errc::interrupted);
    return {};
}

void InlineWaiter::adopt(const std::shared_ptr<Channel>& channel) {
    thread_ = pthread_self();
    if (channel == channel_) return;
    release_tokens();
    channel_ = channel;
    channel_->withhold_tokens_if([this] { return withholds_token(); });
}

bool InlineWaiter::withholds_token() {
    if (!worker_.is_owned_by_sleeper() || pthread_equal(thread_, pthread_self()) == 0) return false;
    if (!channel_->has_withheld_token()) release_.start(longest_withholding);
    return true;
}

void InlineWaiter::release_tokens() {
    if (const auto channel = std::exchange(channel_, nullptr)) channel->release_tokens();
}

}  // namespace weft::provider
