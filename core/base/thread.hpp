// Starts one of weft's own threads inside an application.
#pragma once

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>

#include <csignal>
#include <cstring>

#include "core/base/interface.hpp"
#include "core/base/result.hpp"

namespace weft {

// For calls of libc that are cancellation points, while weft holds a lock.
class NoCancellation : NonMovable {
public:
    NoCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
    ~NoCancellation() { pthread_setcancelstate(before_, nullptr); }

private:
    int before_ = 0;
};

// Call this once for each thread that never ends. See provider/shim/last_thread.cpp.
inline void let_process_end_without_one_thread() {
    if (void* note = dlsym(RTLD_DEFAULT, "weft_shim_note_background_thread_1"))
        reinterpret_cast<void (*)()>(note)();
}

// The thread must never end, and does not keep the process alive. It blocks every signal, because signals are
// for the application's threads.
inline Result<> start_quiet_thread(void* (*body)(void*), void* argument) {
    sigset_t all{};
    sigset_t before{};
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread{};
    const int error = pthread_create(&thread, nullptr, body, argument);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (error != 0) return failure(static_cast<std::errc>(error));
    // Like a card, the thread must get to run whatever the program does with its own core and priority.
    const sched_param ordinary{};
    pthread_setschedparam(thread, SCHED_OTHER, &ordinary);
    cpu_set_t every_core;
    std::memset(&every_core, 0xff, sizeof every_core);
    pthread_setaffinity_np(thread, sizeof every_core, &every_core);
    pthread_detach(thread);
    let_process_end_without_one_thread();
    return {};
}

}  // namespace weft
