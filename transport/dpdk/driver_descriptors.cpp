// The linker sends DPDK's calls that open or close a descriptor here (--wrap).
#include "transport/dpdk/driver_descriptors.hpp"

#include <fcntl.h>
#include <linux/if_packet.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <array>
#include <atomic>
#include <cstdarg>
#include <cstring>
#include <span>

#include "core/base/system.hpp"

namespace weft::transport::dpdk {
namespace {

struct Slot {
    std::atomic<int> descriptor{-1};
};

std::array<Slot, 16> links;

void replace_link(int old, int next) {
    for (Slot& slot : links) {
        if (int expected = old; slot.descriptor.compare_exchange_strong(expected, next)) return;
    }
}

// The descriptor stays guarded until DPDK closes it.
int guard_descriptor(long result) {
    if (result < 0) return -1;
    const int descriptor = sys::renumbered(static_cast<int>(result)).release();
    sys::descriptor_policy.guard(descriptor, true);
    return descriptor;
}

int guard_link(long result) {
    const int descriptor = guard_descriptor(result);
    replace_link(-1, descriptor);
    return descriptor;
}

int close_guarded(int descriptor) {
    replace_link(descriptor, -1);
    if (descriptor >= 0) sys::descriptor_policy.guard(descriptor, false);
    return static_cast<int>(::syscall(SYS_close, descriptor));
}

}  // namespace

void close_link_descriptors() {
    for (const Slot& slot : links) {
        if (slot.descriptor >= 0) close_guarded(slot.descriptor);
    }
}

std::uint32_t take_packet_socket_drops() {
    std::uint32_t drops = 0;
    for (const Slot& slot : links) {
        tpacket_stats counts{};
        socklen_t size = sizeof counts;
        const int link = slot.descriptor;
        if (link >= 0 && sys::call(SYS_getsockopt, link, SOL_PACKET, PACKET_STATISTICS, &counts, &size))
            drops += counts.tp_drops;
    }
    return drops;
}

extern "C" {

int __wrap_close(int descriptor) { return close_guarded(descriptor); }

int __wrap_socket(int domain, int type, int protocol) {
    return guard_link(::syscall(SYS_socket, domain, type | SOCK_CLOEXEC, protocol));
}

int __wrap_accept(int listener, sockaddr* peer, socklen_t* size) {
    return guard_link(::syscall(SYS_accept4, listener, peer, size, SOCK_CLOEXEC));
}

// These two serve the tap driver. Other files are not guarded, because libc may be the one to close them.
int __wrap_open64(const char* path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
    const mode_t mode = creates ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    const long result = ::syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, mode);
    return std::strcmp(path, "/dev/net/tun") == 0 ? guard_link(result) : static_cast<int>(result);
}

int __wrap_dup(int descriptor) { return guard_link(::syscall(SYS_fcntl, descriptor, F_DUPFD_CLOEXEC, 0)); }

// These three serve EAL's interrupt thread.
int __wrap_epoll_create(int /*size*/) { return guard_descriptor(::syscall(SYS_epoll_create1, O_CLOEXEC)); }

int __wrap_timerfd_create(int clock, int flags) {
    return guard_descriptor(::syscall(SYS_timerfd_create, clock, flags | O_CLOEXEC));
}

int __wrap_pipe(int* ends) {
    if (::syscall(SYS_pipe2, ends, O_CLOEXEC) != 0) return -1;
    for (int& end : std::span{ends, 2}) end = guard_descriptor(end);
    return 0;
}

// These three make EAL's memory, and memif's rings and eventfds, which its client sends to its server.
int __wrap_memfd_create(const char* name, unsigned flags) {
    return guard_descriptor(::syscall(SYS_memfd_create, name, flags | MFD_CLOEXEC));
}

int __wrap_eventfd(unsigned count, int flags) {
    return guard_descriptor(::syscall(SYS_eventfd2, count, flags | EFD_CLOEXEC));
}

ssize_t __wrap_recvmsg(int socket, msghdr* message, int flags) {
    const ssize_t size = ::syscall(SYS_recvmsg, socket, message, flags | MSG_CMSG_CLOEXEC);
    if (size < 0) return size;
    for (cmsghdr* header = CMSG_FIRSTHDR(message); header != nullptr; header = CMSG_NXTHDR(message, header)) {
        if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS) continue;
        const std::size_t count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        for (int& one : std::span{reinterpret_cast<int*>(CMSG_DATA(header)), count})
            one = guard_descriptor(one);
    }
    return size;
}
}

}  // namespace weft::transport::dpdk
