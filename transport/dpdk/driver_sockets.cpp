// The linker sends DPDK's calls of socket() and accept() here (--wrap).
#include "transport/dpdk/driver_sockets.hpp"

#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <atomic>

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

int remember(long result) {
    const int descriptor = static_cast<int>(result);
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
        if (is_still_open(socket)) (void)sys::call(SYS_close, socket.descriptor.load());
    }
}

extern "C" int __wrap_socket(int domain, int type, int protocol) {
    return remember(::syscall(SYS_socket, domain, type | SOCK_CLOEXEC, protocol));
}

extern "C" int __wrap_accept(int listener, sockaddr* peer, socklen_t* size) {
    return remember(::syscall(SYS_accept4, listener, peer, size, SOCK_CLOEXEC));
}

}  // namespace weft::transport::dpdk
