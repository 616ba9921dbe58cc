// Ends the process with the last of the program's threads, although weft's go on.
//
// Once `main` has called pthread_exit, glibc calls `exit` in the last thread to end. It has no public way to
// leave a thread out, and the kernel tells nobody when one ends. So from then on, a thread here counts the
// others.
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace weft::shim {
namespace {

std::atomic<unsigned> background_threads;
std::atomic<bool> leader_has_ended;
std::atomic<bool> is_counting;
pthread_key_t leader_key;

// The folder has two links of its own, and one for each thread.
std::uint64_t count_threads() {
    struct stat tasks{};
    return syscall(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &tasks, 0) == 0 ? tasks.st_nlink - 2
                                                                                : UINT32_MAX;
}

// The kernel starts these for io_uring, and they keep no process alive.
std::uint64_t count_kernel_threads() {
    std::uint64_t count = 0;
    DIR* tasks = opendir("/proc/self/task");
    for (const dirent* task = nullptr; tasks != nullptr && (task = readdir(tasks)) != nullptr;) {
        std::array<char, NAME_MAX + 8> path{};
        std::snprintf(path.data(), path.size(), "%s/comm", task->d_name);
        std::array<char, 5> name{};
        const int file = openat(dirfd(tasks), path.data(), O_RDONLY | O_CLOEXEC);
        if (file < 0) continue;
        if (read(file, name.data(), name.size() - 1) > 0 && std::strcmp(name.data(), "iou-") == 0) ++count;
        close(file);
    }
    if (tasks != nullptr) closedir(tasks);
    return count;
}

bool program_has_threads(bool looks_closely) {
    const std::uint64_t others = background_threads + 2;  // The two are this thread and the ended leader.
    const std::uint64_t before = count_threads();
    const std::uint64_t kernels = looks_closely ? count_kernel_threads() : 0;
    return std::max(before, count_threads()) > others + kernels;
}

void* exit_after_last_thread(void* /*unused*/) {
    constexpr useconds_t time_between_counts = 10'000;
    constexpr unsigned counts_per_close_look = 50;
    for (unsigned counts = 1; program_has_threads(counts % counts_per_close_look == 0); ++counts)
        usleep(time_between_counts);
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, nullptr);
    std::exit(0);
}

void count_if_needed() {
    if (!leader_has_ended || background_threads == 0 || is_counting.exchange(true)) return;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread{};
    is_counting = pthread_create(&thread, nullptr, exit_after_last_thread, nullptr) == 0;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void become_leader() {
    background_threads = 0;
    leader_has_ended = is_counting = false;
    pthread_setspecific(leader_key, &leader_key);
}

[[gnu::constructor]] void watch_leader() {
    pthread_key_create(&leader_key, [](void* /*unused*/) {
        leader_has_ended = true;
        count_if_needed();
    });
    pthread_setspecific(leader_key, &leader_key);
    pthread_atfork(nullptr, nullptr, become_leader);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] void weft_shim_note_background_thread_1() {
    ++background_threads;
    count_if_needed();
}

}  // namespace weft::shim
