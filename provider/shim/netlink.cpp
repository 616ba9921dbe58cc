// Intercepts NETLINK_RDMA sockets, on which libibverbs, librdmacm and `rdma` ask for the devices.
#include <linux/netlink.h>
#include <sys/socket.h>

#include <cerrno>

#include "provider/shim/interpose.hpp"
#include "provider/shim/modules.hpp"

namespace weft::shim {
namespace {

bool is_netlink(int fd) { return claim_on(fd) == Claim::netlink; }

ssize_t refilled(int fd, ssize_t received) {
    if (received >= 0 && is_netlink(fd)) host_module()->refill(fd);
    return received;
}

}  // namespace

ssize_t send_netlink_request(int fd, const void* bytes, size_t size) {
    const iovec piece{const_cast<void*>(bytes), size};
    return host_module()->send_request(fd, &piece, 1);
}

// If this fails, the libraries read the generated sysfs tree.
WEFT_INTERPOSE(int, socket, int domain, int type, int protocol) {
    if (domain != AF_NETLINK || protocol != NETLINK_RDMA) return next_socket()(domain, type, protocol);
    load_provider();
    if (host_module() == nullptr) return errno = EPROTONOSUPPORT, -1;
    const int fd = next_socket()(domain, type, NETLINK_USERSOCK);
    if (fd >= 0 && claim(fd, Claim::netlink)) host_module()->forget(fd);
    return fd;
}

WEFT_INTERPOSE(ssize_t, sendmsg, int fd, const msghdr* message, int flags) {
    return is_netlink(fd) ? host_module()->send_request(fd, message->msg_iov, message->msg_iovlen)
                          : next_sendmsg()(fd, message, flags);
}

WEFT_INTERPOSE(ssize_t, sendto, int fd, const void* bytes, size_t size, int flags, const sockaddr* to,
               socklen_t to_size) {
    return is_netlink(fd) ? send_netlink_request(fd, bytes, size)
                          : next_sendto()(fd, bytes, size, flags, to, to_size);
}

WEFT_INTERPOSE(ssize_t, send, int fd, const void* bytes, size_t size, int flags) {
    return is_netlink(fd) ? send_netlink_request(fd, bytes, size) : next_send()(fd, bytes, size, flags);
}

WEFT_INTERPOSE(ssize_t, recvmsg, int fd, msghdr* message, int flags) {
    return refilled(fd, next_recvmsg()(fd, message, flags));
}

WEFT_INTERPOSE(ssize_t, recv, int fd, void* buffer, size_t size, int flags) {
    return refilled(fd, next_recv()(fd, buffer, size, flags));
}

}  // namespace weft::shim
