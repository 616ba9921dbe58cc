// Starts one of weft's own threads inside an application.
#pragma once

#include <pthread.h>

#include <csignal>

#include "core/result.hpp"

namespace weft::provider {

// It is detached, and blocks every signal: those are for the application's threads.
inline Result<> start_quiet_thread(void* (*body)(void*), void* argument) {
    sigset_t all{};
    sigset_t before{};
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread{};
    const int error = pthread_create(&thread, nullptr, body, argument);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (error != 0) return failure(static_cast<std::errc>(error));
    pthread_detach(thread);
    return {};
}

}  // namespace weft::provider
