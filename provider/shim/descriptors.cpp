// Intercepts calls on descriptors, and hands those that emulate the kernel's RDMA files to the provider.
#include <fcntl.h>
#include <linux/close_range.h>
#include <pthread.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdarg>
#include <string_view>

#include "provider/shim/interpose.hpp"
#include "provider/shim/modules.hpp"

namespace weft::shim {
namespace {

// The kernel's default ceiling on descriptors. Pages that are never written cost nothing.
std::array<std::atomic<Claim>, std::size_t{1} << 20> claims;
std::atomic<unsigned> claims_end;
std::atomic<const Provider*> attached;
pid_t owner;

// After vfork, the child changes its own descriptors while it still shares the parent's memory.
Claim claim_to_change(int fd) {
    const Claim claim = claim_on(fd);
    return claim == Claim::none || !shares_parents_memory() ? claim : Claim::none;
}

bool is_channel(Claim claim) { return claim == Claim::cm_channel || claim == Claim::event_channel; }

int fail_with(int error) {
    errno = error;
    return -1;
}

// Returns whether the application may go on to close the descriptor.
bool give_up(int fd) {
    const Claim was = claim_to_change(fd);
    if (was == Claim::none || was == Claim::own) return was == Claim::none;
    if (is_channel(was)) provider()->closing(fd);
    claim(fd, Claim::none);
    return true;
}

// Calls `close(first, last)` for each stretch between the engine's descriptors.
template <typename Close>
int close_around_own(unsigned first, unsigned last, Close close) {
    for (unsigned fd = first; fd <= last && fd < claims_end; ++fd) {
        if (give_up(static_cast<int>(fd))) continue;
        if (fd > first && close(first, fd - 1) != 0) return -1;
        first = fd + 1;
    }
    return first <= last ? close(first, last) : 0;
}

// A copy stands for the same thing as its original.
int note_copy(int from, int copy) {
    const Claim original = claim_to_change(from);
    if (copy < 0 || original == Claim::none || original == Claim::own) return copy;
    if (claim(copy, original) && (!is_channel(original) || provider()->copied(from, copy))) return copy;
    claim(copy, Claim::none);
    syscall(SYS_close, copy);
    return fail_with(EMFILE);
}

template <typename Copy>
int copy_over(int from, int to, Copy copy) {
    if (from == to) return copy();
    if (claim_on(to) != Claim::none && syscall(SYS_fcntl, from, F_GETFD) < 0) return -1;
    if (give_up(to)) return note_copy(from, copy());
    constexpr std::string_view message =
        "weft: dup2 was refused, because its target is one of weft's own descriptors: choose a free number\n";
    syscall(SYS_write, STDERR_FILENO, message.data(), message.size());
    return fail_with(EBUSY);
}

// librdmacm insists that its channel is a character device.
int disguise(int result, int fd, struct stat* status) {
    if (result == 0 && claim_on(fd) == Claim::cm_channel) {
        status->st_mode = S_IFCHR | 0666;
        status->st_rdev = makedev(1, 3);
    }
    return result;
}

[[gnu::constructor]] void follow_forks() {
    owner = getpid();
    pthread_atfork(nullptr, nullptr, [] { owner = getpid(); });
}

}  // namespace

const Provider* provider() { return attached.load(std::memory_order_acquire); }

bool shares_parents_memory() { return getpid() != owner; }

Claim claim_on(int fd) {
    const auto index = static_cast<unsigned>(fd);
    return index < claims.size() ? claims[index].load(std::memory_order_relaxed) : Claim::none;
}

bool claim(int fd, Claim claim) {
    const auto index = static_cast<unsigned>(fd);
    if (index >= claims.size()) return false;
    for (unsigned end = claims_end; end <= index && !claims_end.compare_exchange_weak(end, index + 1);) {
    }
    claims[index] = claim;
    return true;
}

WEFT_INTERPOSE(ssize_t, write, int fd, const void* bytes, size_t size) {
    const Claim claim = claim_on(fd);
    if (claim == Claim::cm_channel) return provider()->write_cm_command(fd, bytes, size);
    if (claim == Claim::verbs_device && provider() != nullptr)
        return provider()->write_verbs_command(bytes, size);
    if (claim == Claim::netlink) return send_netlink_request(fd, bytes, size);
    return next_write()(fd, bytes, size);
}

WEFT_INTERPOSE(ssize_t, read, int fd, void* buffer, size_t size) {
    if (claim_on(fd) == Claim::event_channel) return provider()->read_event(fd, buffer, size);
    return next_read()(fd, buffer, size);
}

WEFT_INTERPOSE(ssize_t, __read_chk, int fd, void* buffer, size_t size, size_t capacity) {
    if (claim_on(fd) == Claim::event_channel && size <= capacity) return shim_read(fd, buffer, size);
    return next___read_chk()(fd, buffer, size, capacity);
}

// A kernel's device keeps its sockets where no program sees them. So to `close`, the engine's are not open.
WEFT_INTERPOSE(int, close, int fd) { return give_up(fd) ? next_close()(fd) : fail_with(EBADF); }

WEFT_INTERPOSE(int, close_range, unsigned first, unsigned last, int flags) {
    const auto close = [&](unsigned from, unsigned to) { return next_close_range()(from, to, flags); };
    const bool closes = first <= last && (flags & ~CLOSE_RANGE_UNSHARE) == 0;
    return closes ? close_around_own(first, last, close) : close(first, last);
}

WEFT_INTERPOSE(void, closefrom, int first) {
    close_around_own(static_cast<unsigned>(std::max(first, 0)), UINT_MAX, [](unsigned from, unsigned to) {
        if (to == UINT_MAX) next_closefrom()(static_cast<int>(from));
        for (; to != UINT_MAX && from <= to; ++from) syscall(SYS_close, from);
        return 0;
    });
}

WEFT_INTERPOSE(int, dup, int from) { return note_copy(from, next_dup()(from)); }

WEFT_INTERPOSE(int, dup2, int from, int to) {
    return copy_over(from, to, [&] { return next_dup2()(from, to); });
}

WEFT_INTERPOSE(int, dup3, int from, int to, int flags) {
    return copy_over(from, to, [&] { return next_dup3()(from, to, flags); });
}

// As in libc, the third argument is taken as a pointer whether or not there is one.
#define WEFT_INTERPOSE_FCNTL(name)                                                                \
    WEFT_INTERPOSE(int, name, int fd, int command, ...) {                                         \
        va_list rest;                                                                             \
        va_start(rest, command);                                                                  \
        void* argument = va_arg(rest, void*);                                                     \
        va_end(rest);                                                                             \
        const int result = next_##name()(fd, command, argument);                                  \
        return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? note_copy(fd, result) : result; \
    }

WEFT_INTERPOSE_FCNTL(fcntl)
WEFT_INTERPOSE_FCNTL(fcntl64)

WEFT_INTERPOSE(int, fstat, int fd, struct stat* status) {
    return disguise(next_fstat()(fd, status), fd, status);
}

WEFT_INTERPOSE(int, fstat64, int fd, struct stat* status) {
    return disguise(next_fstat64()(fd, status), fd, status);
}

// Programs built against glibc before 2.33 call these.
WEFT_INTERPOSE(int, __fxstat, int version, int fd, struct stat* status) {
    return exists(next___fxstat()) ? disguise(next___fxstat()(version, fd, status), fd, status)
                                   : shim_fstat(fd, status);
}

WEFT_INTERPOSE(int, __fxstat64, int version, int fd, struct stat* status) {
    return exists(next___fxstat64()) ? disguise(next___fxstat64()(version, fd, status), fd, status)
                                     : shim_fstat(fd, status);
}

WEFT_INTERPOSE(int, ioctl, int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void* argument = va_arg(rest, void*);
    va_end(rest);
    const bool is_verb =
        claim_on(fd) == Claim::verbs_device && request == RDMA_VERBS_IOCTL && provider() != nullptr;
    return is_verb ? provider()->verbs_ioctl(fd, argument) : next_ioctl()(fd, request, argument);
}

extern "C" [[gnu::visibility("default")]] const Shim* weft_shim_attach_1(const Provider* provider) {
    static Shim shim{claim, [](int fd, void* buffer, size_t size) { return next_read()(fd, buffer, size); }};
    shim.saved_environment = saved_environment();
    attached.store(provider, std::memory_order_release);
    return &shim;
}

// AddressSanitizer refuses to start unless its library is the first to be loaded.
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() {
    return "verify_asan_link_order=0";
}

}  // namespace weft::shim
