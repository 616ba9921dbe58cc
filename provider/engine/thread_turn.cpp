#include "provider/engine/thread_turn.hpp"

#include <pthread.h>

#include <filesystem>

#include "core/base/system.hpp"
#include "provider/engine/device.hpp"

namespace weft::provider {
namespace {

using namespace std::chrono_literals;

constexpr Duration enough_of_a_turn = 5ms;  // A virtual machine charges a thread for its own pauses too.
constexpr Duration longest_settling = 2s;

thread_local pid_t known_id = 0;

[[gnu::constructor]] void follow_forks() {
    pthread_atfork(nullptr, nullptr, [] { known_id = 0; });
}

bool is_runnable(pid_t thread) {
    const auto file = sys::open_with(
        SYS_openat, AT_FDCWD, fmt::format("/proc/self/task/{}/stat", thread).c_str(), O_RDONLY | O_CLOEXEC);
    std::array<char, 64> start{};
    if (!file || !sys::call(SYS_read, file->get(), start.data(), start.size() - 1)) return false;
    // The state follows the thread's name, which is in parentheses and may hold some itself.
    const std::string_view line{start.data()};
    const std::string_view state = line.substr(line.rfind(')') + 1);
    return state.starts_with(" R") || state.starts_with(" D");  // D is a wait for a page.
}

Duration processor_time_of(pid_t thread) {
    constexpr clockid_t thread_scheduler_clock = 6;  // pthread_getcpuclockid builds clock IDs so.
    timespec used{};
    (void)sys::call(SYS_clock_gettime, ~thread * 8 + thread_scheduler_clock, &used);
    return std::chrono::seconds{used.tv_sec} + std::chrono::nanoseconds{used.tv_nsec};
}

}  // namespace

pid_t this_thread() {
    return known_id != 0 ? known_id : known_id = static_cast<pid_t>(::syscall(SYS_gettid));
}

void list_all_threads(std::vector<pid_t>& threads) {
    std::error_code ignored;
    for (std::filesystem::directory_iterator entry{"/proc/self/task", ignored}, end; entry != end;
         entry.increment(ignored))
        threads.push_back(std::atoi(entry->path().filename().c_str()));
}

ThreadTurn::ThreadTurn(pid_t thread)
    : thread_(thread), ends_at_(processor_time_of(thread) + enough_of_a_turn) {}

void ThreadTurn::await() const {
    if (thread_ == 0 || thread_ == this_thread()) return;
    const Instant deadline = Clock::now() + longest_settling;
    // A thread that waits for the lock sleeps too.
    const auto is_on_its_way = [&] {
        const WorkerMutex& mutex = Device::get().worker().mutex();
        return mutex.has_waiters() || is_runnable(thread_) || mutex.has_waiters();
    };
    while (is_on_its_way() && processor_time_of(thread_) < ends_at_ && Clock::now() < deadline)
        sys::sleep_for(20us);
}

}  // namespace weft::provider
