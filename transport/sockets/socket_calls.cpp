#include "transport/sockets/socket_calls.hpp"

#include <linux/errqueue.h>

namespace weft::transport::sockets {

Result<sys::Descriptor> open_socket(const Address& address, int type) {
    return sys::open_with(SYS_socket, address.domain(), type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

Result<sys::Descriptor> open_dual_socket(std::uint16_t port, bool shared) {
    Address any{.family = Address::Family::ipv6, .port = port};
    auto socket = open_socket(any, SOCK_DGRAM);
    if (socket) {
        WEFT_TRY(set_option(socket->get(), IPPROTO_IPV6, IPV6_V6ONLY, 0));
    } else if (socket.error() == std::errc::address_family_not_supported) {
        any.family = Address::Family::ipv4;
        socket = open_socket(any, SOCK_DGRAM);
    }
    if (!socket) return socket;
    if (shared) WEFT_TRY(set_option(socket->get(), SOL_SOCKET, SO_REUSEPORT, 1));
    WEFT_TRY(bind_socket(socket->get(), any));
    return socket;
}

Result<> set_option(int fd, int level, int name, int value) {
    WEFT_TRY(sys::call(SYS_setsockopt, fd, level, name, &value, sizeof value));
    return {};
}

Result<> queue_icmp_errors(int fd) {
    if (get_option(fd, SOL_SOCKET, SO_DOMAIN) == AF_INET6)
        WEFT_TRY(set_option(fd, IPPROTO_IPV6, IPV6_RECVERR, 1));
    return set_option(fd, IPPROTO_IP, IP_RECVERR, 1);
}

Result<IcmpError> take_icmp_error(int fd) {
    sockaddr_in6 destination{};
    alignas(cmsghdr) std::array<std::byte, 128> control{};
    msghdr message{.msg_name = &destination,
                   .msg_namelen = sizeof destination,
                   .msg_control = control.data(),
                   .msg_controllen = control.size()};
    WEFT_TRY(sys::call(SYS_recvmsg, fd, &message, MSG_ERRQUEUE));
    sock_extended_err error{};
    for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr;
         header = CMSG_NXTHDR(&message, header)) {
        if (header->cmsg_type == (header->cmsg_level == IPPROTO_IP ? IP_RECVERR : IPV6_RECVERR))
            std::memcpy(&error, CMSG_DATA(header), sizeof error);
    }
    return IcmpError{Address::from_sockaddr(destination).unmapped(), static_cast<std::errc>(error.ee_errno)};
}

Result<int> get_option(int fd, int level, int name) {
    int value = 0;
    socklen_t size = sizeof value;
    WEFT_TRY(sys::call(SYS_getsockopt, fd, level, name, &value, &size));
    return value;
}

Result<> bind_socket(int fd, const Address& local) {
    const sockaddr_in6 storage = local.to_sockaddr();
    WEFT_TRY(sys::call(SYS_bind, fd, &storage, local.sockaddr_size()));
    return {};
}

Result<> connect_socket(int fd, const Address& remote) {
    const sockaddr_in6 storage = remote.to_sockaddr();
    const auto done = sys::call(SYS_connect, fd, &storage, remote.sockaddr_size());
    if (done || done.error() == std::errc::operation_in_progress) return {};
    return failure(done.error());
}

Result<Address> local_address(int fd) {
    sockaddr_in6 storage{};
    socklen_t size = sizeof storage;
    WEFT_TRY(sys::call(SYS_getsockname, fd, &storage, &size));
    return Address::from_sockaddr(storage);
}

}  // namespace weft::transport::sockets
