// Ends the process with the last of the program's threads, although weft's go on.
//
// Once `main` has called pthread_exit, glibc calls `exit` in the last thread to end. It has no public way to
// leave a thread out, and the kernel tells nobody when one ends. So from then on, a thread here counts the
// others.
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

namespace weft::shim {
namespace {

std::atomic<unsigned> background_threads;
std::atomic<bool> leader_has_ended;
std::atomic<bool> is_counting;
pthread_key_t leader_key;

bool program_has_threads() {
    // The folder's links are its own two and one for each thread, among them this one and the ended leader.
    const unsigned others = background_threads + 4;
    struct stat tasks{};
    return syscall(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &tasks, 0) != 0 || tasks.st_nlink > others;
}

void* exit_after_last_thread(void* /*unused*/) {
    constexpr useconds_t time_between_counts = 10'000;
    while (program_has_threads()) usleep(time_between_counts);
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
