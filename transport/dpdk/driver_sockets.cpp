// The linker sends DPDK's calls that open, set up or close a descriptor here (--wrap).
#include "transport/dpdk/driver_sockets.hpp"

#include <fcntl.h>
#include <linux/if_packet.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <atomic>
#include <span>

#include "core/system.hpp"

namespace weft::transport::dpdk {
namespace {

// The inode tells whether a descriptor is still the one that the driver opened.
struct Opened {
    std::atomic<int> descriptor{-1};
    std::atomic<ino_t> inode{0};
};

std::array<Opened, 16> sockets;

bool is_still_open(const Opened& socket) {
    struct stat status{};
    return sys::call(SYS_fstat, socket.descriptor.load(), &status) && S_ISSOCK(status.st_mode) &&
           status.st_ino == socket.inode;
}

// It stays guarded until DPDK closes it.
int shelter(long result) {
    if (result < 0) return -1;
    const int descriptor = sys::sheltered(static_cast<int>(result)).release();
    sys::shelter.guard(descriptor, true);
    return descriptor;
}

int close_sheltered(int descriptor) {
    if (descriptor >= 0) sys::shelter.guard(descriptor, false);
    return static_cast<int>(::syscall(SYS_close, descriptor));
}

int remember(long result) {
    const int descriptor = shelter(result);
    struct stat status{};
    if (descriptor < 0 || !sys::call(SYS_fstat, descriptor, &status)) return descriptor;
    for (Opened& slot : sockets) {
        if (is_still_open(slot)) continue;
        slot.inode = status.st_ino;
        slot.descriptor = descriptor;
        break;
    }
    return descriptor;
}

}  // namespace

void close_driver_sockets() {
    for (const Opened& socket : sockets) {
        if (is_still_open(socket)) close_sheltered(socket.descriptor);
    }
}

extern "C" int __wrap_close(int descriptor) { return close_sheltered(descriptor); }

// af_packet numbers its fanout group by process ID XOR interface index, so two processes that start together
// at the two ends of a veth pair can choose the same. The kernel can choose one that is free.
extern "C" int __wrap_setsockopt(int socket, int level, int name, const void* value, socklen_t size) {
    std::uint32_t fanout = 0;
    if (level == SOL_PACKET && name == PACKET_FANOUT && size == sizeof fanout) {
        fanout = (*static_cast<const std::uint32_t*>(value) >> 16 | PACKET_FANOUT_FLAG_UNIQUEID) << 16;
        value = &fanout;
    }
    return static_cast<int>(::syscall(SYS_setsockopt, socket, level, name, value, size));
}

// These three serve EAL's interrupt thread.
extern "C" int __wrap_epoll_create(int /*size*/) { return shelter(::syscall(SYS_epoll_create1, O_CLOEXEC)); }

extern "C" int __wrap_timerfd_create(int clock, int flags) {
    return shelter(::syscall(SYS_timerfd_create, clock, flags | O_CLOEXEC));
}

extern "C" int __wrap_pipe(int* ends) {
    if (::syscall(SYS_pipe2, ends, O_CLOEXEC) != 0) return -1;
    for (int& end : std::span{ends, 2}) end = shelter(end);
    return 0;
}

extern "C" int __wrap_socket(int domain, int type, int protocol) {
    return remember(::syscall(SYS_socket, domain, type | SOCK_CLOEXEC, protocol));
}

extern "C" int __wrap_accept(int listener, sockaddr* peer, socklen_t* size) {
    return remember(::syscall(SYS_accept4, listener, peer, size, SOCK_CLOEXEC));
}

}  // namespace weft::transport::dpdk
