// System calls made directly, for code that runs inside a user's process.
//
// libc's wrappers will not do there: they are cancellation points, so a cancelled thread would die holding
// the engine's lock, and preloaded libraries (weft's own shim, rsockets) replace them.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "core/result.hpp"

namespace weft::sys {

// Leaves the application's errno as it was.
template <typename... Args>
Result<long> call(long number, Args... args) {
    const int saved = errno;
    const long result = ::syscall(number, args...);
    if (result != -1) return result;
    return failure(static_cast<std::errc>(std::exchange(errno, saved)));
}

class Descriptor {
public:
    Descriptor() = default;
    explicit Descriptor(int number) : number_(number) {}
    Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
    Descriptor& operator=(Descriptor&& other) noexcept {
        std::swap(number_, other.number_);
        return *this;
    }
    ~Descriptor() { close(); }

    [[nodiscard]] int get() const { return number_; }
    explicit operator bool() const { return number_ >= 0; }
    int release() { return std::exchange(number_, -1); }
    void close() {
        if (number_ >= 0) (void)call(SYS_close, release());
    }

private:
    int number_ = -1;
};

// For the calls that return a new descriptor.
template <typename... Args>
Result<Descriptor> open_with(long number, Args... args) {
    return call(number, args...).map([](long fd) { return Descriptor{static_cast<int>(fd)}; });
}

}  // namespace weft::sys
