// The macro by which the shim interposes on a libc function, and the state that the shim's files share.
//
// The shim sits on every read, write and open of a process. For what is not weft's it must cost next to
// nothing and be safe in a signal handler, so it takes no lock, allocates nothing and needs only libc.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <cerrno>

#include "provider/shim/interface.hpp"

// Declares `shim_NAME`, exported as NAME, and `next_NAME()`, which gives the function that it hides.
// The label keeps it apart from whatever libc's headers declare or redirect under that name.
// dlsym is not safe in a signal handler, so it is called at start-up too, and not just at first use.
#define WEFT_INTERPOSE(Return, name, ...)                                                               \
    extern "C" [[gnu::visibility("default")]] Return shim_##name(__VA_ARGS__) __asm__(#name);           \
    static auto next_##name() {                                                                         \
        static std::atomic<void*> next;                                                                 \
        if (next.load(std::memory_order_relaxed) == nullptr) next = weft::shim::hidden_function(#name); \
        return reinterpret_cast<decltype(&shim_##name)>(next.load(std::memory_order_relaxed));          \
    }                                                                                                   \
    [[gnu::constructor]] static void find_next_##name() { next_##name(); }                              \
    Return shim_##name(__VA_ARGS__)

namespace weft::shim {

// Stands in for a function that an older glibc lacks. Only a program that looks one up can call it.
inline int not_implemented() { return errno = ENOSYS, -1; }

template <typename Function>
bool exists(Function* function) {
    return reinterpret_cast<void*>(function) != reinterpret_cast<void*>(not_implemented);
}

inline void* hidden_function(const char* name) {
    void* function = dlsym(RTLD_NEXT, name);
    if (function != nullptr) return function;
    dlerror();  // It is not the program's error.
    return reinterpret_cast<void*>(not_implemented);
}

// The result is null until the provider has been loaded.
const Provider* provider();
bool claim(int fd, Claim claim);
Claim claim_on(int fd);
ssize_t send_netlink_request(int fd, const void* bytes, size_t size);
// After vfork, the child still shares the parent's memory, and with it the provider.
bool shares_parents_memory();

}  // namespace weft::shim
