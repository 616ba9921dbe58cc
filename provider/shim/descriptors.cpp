// The shim's descriptors: those that stand in for the kernel's are served by the provider.
#include <linux/close_range.h>
#include <linux/netlink.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>

#include "provider/shim/interpose.hpp"

namespace weft::shim {
namespace {

// The kernel's default ceiling on descriptors. Pages that are never written cost nothing.
std::array<std::atomic<Claim>, std::size_t{1} << 20> claims;
std::atomic<unsigned> claims_end;
std::atomic<const Provider*> attached;
pid_t owner;

Claim claim_on(int fd) {
    const auto index = static_cast<unsigned>(fd);
    return index < claims.size() ? claims[index].load(std::memory_order_relaxed) : Claim::none;
}

void forget(int fd) {
    // After vfork, the child closes its own descriptors while it still shares the parent's memory.
    if (claim_on(fd) == Claim::none || getpid() != owner) return;
    const Claim was = claims[static_cast<unsigned>(fd)].exchange(Claim::none);
    if (was == Claim::cm_channel || was == Claim::event_channel) provider()->closing(fd);
}

void forget_range(unsigned first, unsigned last) {
    for (unsigned fd = first; fd <= last && fd < claims_end; ++fd) forget(static_cast<int>(fd));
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

WEFT_INTERPOSE(int, close, int fd) {
    forget(fd);
    return next_close()(fd);
}

WEFT_INTERPOSE(int, close_range, unsigned first, unsigned last, int flags) {
    if ((flags & CLOSE_RANGE_CLOEXEC) == 0) forget_range(first, last);
    return next_close_range()(first, last, flags);
}

WEFT_INTERPOSE(void, closefrom, int first) {
    forget_range(static_cast<unsigned>(std::max(first, 0)), UINT_MAX);
    next_closefrom()(first);
}

WEFT_INTERPOSE(int, dup2, int from, int to) {
    if (from != to) forget(to);
    return next_dup2()(from, to);
}

WEFT_INTERPOSE(int, dup3, int from, int to, int flags) {
    if (from != to) forget(to);
    return next_dup3()(from, to, flags);
}

WEFT_INTERPOSE(int, fstat, int fd, struct stat* status) {
    return disguise(next_fstat()(fd, status), fd, status);
}

WEFT_INTERPOSE(int, fstat64, int fd, struct stat* status) {
    return disguise(next_fstat64()(fd, status), fd, status);
}

// Programs built against glibc before 2.33 call these.
WEFT_INTERPOSE(int, __fxstat, int version, int fd, struct stat* status) {
    return next___fxstat() != nullptr ? disguise(next___fxstat()(version, fd, status), fd, status)
                                      : shim_fstat(fd, status);
}

WEFT_INTERPOSE(int, __fxstat64, int version, int fd, struct stat* status) {
    return next___fxstat64() != nullptr ? disguise(next___fxstat64()(version, fd, status), fd, status)
                                        : shim_fstat(fd, status);
}

// libibverbs and librdmacm ask the kernel for its devices first, and read SYSFS_PATH only if they cannot.
WEFT_INTERPOSE(int, socket, int domain, int type, int protocol) {
    if (domain == AF_NETLINK && protocol == NETLINK_RDMA) {
        errno = EPROTONOSUPPORT;
        return -1;
    }
    return next_socket()(domain, type, protocol);
}

extern "C" [[gnu::visibility("default")]] const Shim* weft_shim_attach_1(const Provider* provider) {
    static constexpr Shim shim{
        claim, [](int fd, void* buffer, size_t size) { return next_read()(fd, buffer, size); }};
    attached.store(provider, std::memory_order_release);
    return &shim;
}

// AddressSanitizer refuses to start unless its library is the first to be loaded.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() {
    return "verify_asan_link_order=0";
}

}  // namespace weft::shim
