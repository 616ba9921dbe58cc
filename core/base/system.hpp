// System calls made directly, for code that runs inside a user's process.
//
// libc's wrappers will not do there: they are cancellation points, so a cancelled thread would die holding
// the engine's lock, and preloaded libraries (weft's own shim, rsockets) replace them.
#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <ctime>
#include <utility>

#include "core/base/result.hpp"
#include "core/base/time.hpp"

namespace weft::sys {

// Leaves the application's errno as it was.
template <typename... Args>
Result<long> call(long number, Args... args) {
    const int saved = errno;
    const long result = ::syscall(number, args...);
    if (result != -1) return result;
    return failure(static_cast<std::errc>(std::exchange(errno, saved)));
}

inline timespec to_timespec(Duration span) {
    constexpr std::chrono::seconds second{1};
    return {.tv_sec = span / second, .tv_nsec = std::chrono::nanoseconds{span % second}.count()};
}

// A signal may cut the sleep short.
inline void sleep_for(Duration pause) {
    const timespec request = to_timespec(pause);
    (void)call(SYS_nanosleep, &request, nullptr);
}

// Growing a file beyond the limit raises SIGXFSZ.
inline bool may_grow_file_to(std::uint64_t size) {
    rlimit limit{};
    return getrlimit(RLIMIT_FSIZE, &limit) != 0 || size <= limit.rlim_cur;
}

// How weft's descriptors are kept out of an application's way. Only the provider sets this.
struct DescriptorPolicy {
    int lowest = 0;  // Programs choose low numbers for dup2, and need them for select.
    void (*guard)(int number, bool guarded) = [](int, bool) {};
};
inline DescriptorPolicy descriptor_policy;

class Descriptor {
public:
    Descriptor() = default;
    explicit Descriptor(int number) : number_(number) {
        if (number_ >= 0) descriptor_policy.guard(number_, true);
    }
    Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
    Descriptor& operator=(Descriptor&& other) noexcept {
        std::swap(number_, other.number_);
        return *this;
    }
    ~Descriptor() { close(); }

    [[nodiscard]] int get() const { return number_; }
    explicit operator bool() const { return number_ >= 0; }
    int release() {
        if (number_ >= 0) descriptor_policy.guard(number_, false);
        return std::exchange(number_, -1);
    }
    void close() {
        if (number_ >= 0) (void)call(SYS_close, release());
    }

private:
    int number_ = -1;
};

// A card needs no descriptor for a connection, so weft's may use the hard limit. The soft one is raised only
// for the moment of the call, and the program and its children keep the limit that they chose.
template <typename Attempt>
Result<long> up_to_hard_limit(Attempt attempt) {
    const Result<long> result = attempt();
    // F_DUPFD gives EINVAL for a lowest number beyond the limit.
    if (result ||
        (result.error() != std::errc::too_many_files_open && result.error() != std::errc::invalid_argument))
        return result;
    rlimit chosen{};
    if (getrlimit(RLIMIT_NOFILE, &chosen) != 0 || chosen.rlim_cur == chosen.rlim_max) return result;
    const rlimit raised{chosen.rlim_max, chosen.rlim_max};
    if (prlimit(0, RLIMIT_NOFILE, &raised, &chosen) != 0) return result;
    const Result<long> second = attempt();
    // A limit that another thread has set meanwhile stands.
    rlimit found = raised;
    prlimit(0, RLIMIT_NOFILE, &chosen, &found);
    if (found.rlim_cur != raised.rlim_cur) setrlimit(RLIMIT_NOFILE, &found);
    return second;
}

template <typename... Args>
Result<long> call_up_to_hard_limit(long number, Args... args) {
    return up_to_hard_limit([&] { return call(number, args...); });
}

// Takes a new descriptor, and gives it a high number if one is free.
inline Descriptor renumbered(int number) {
    Descriptor low{number};
    if (number >= descriptor_policy.lowest) return low;
    const auto high = call_up_to_hard_limit(SYS_fcntl, number, F_DUPFD_CLOEXEC, descriptor_policy.lowest);
    return high ? Descriptor{static_cast<int>(*high)} : std::move(low);
}

// Makes a system call that returns a new descriptor, and moves that descriptor to a high number.
template <typename... Args>
Result<Descriptor> open_with(long number, Args... args) {
    return call_up_to_hard_limit(number, args...).map([](long fd) {
        return renumbered(static_cast<int>(fd));
    });
}

}  // namespace weft::sys
