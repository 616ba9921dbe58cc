#include "transport/sockets/unix_calls.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstring>

namespace weft::transport::sockets {
namespace {

constexpr std::size_t name_offset = offsetof(sockaddr_un, sun_path) + 1;  // An abstract name follows a 0.

// `call` is SYS_bind or SYS_connect.
Result<> call_with_name(long call, int fd, std::string_view name) {
    sockaddr_un address{.sun_family = AF_UNIX};
    const std::size_t size = name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
    return sys::call(call, fd, &address, name_offset + size).map([](long) {});
}

// For a listening socket, this gives the user who began to listen.
Result<uid_t> user_behind(int fd) {
    ucred peer{};
    socklen_t size = sizeof peer;
    return sys::call(SYS_getsockopt, fd, SOL_SOCKET, SO_PEERCRED, &peer, &size).map([&](long) {
        return peer.uid;
    });
}

Result<> check_user(int fd, const Result<uid_t>& expected) {
    return expected && user_behind(fd) == *expected ? Result<>{} : failure(std::errc::permission_denied);
}

struct DescriptorMessage {
    char byte = 0;
    iovec body{&byte, 1};
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(int))> control{};
    // With this length the kernel installs one descriptor at most, however many were sent.
    msghdr message{.msg_iov = &body,
                   .msg_iovlen = 1,
                   .msg_control = control.data(),
                   .msg_controllen = CMSG_LEN(sizeof(int))};
};

}  // namespace

Result<sys::Descriptor> open_unix_socket() {
    return sys::open_with(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

Result<> bind_name(int fd, std::string_view name) { return call_with_name(SYS_bind, fd, name); }

Result<sys::Descriptor> listen_at(std::string_view name) {
    auto socket = open_unix_socket();
    if (!socket) return socket;
    WEFT_TRY(bind_name(socket->get(), name));
    WEFT_TRY(sys::call(SYS_listen, socket->get(), SOMAXCONN));
    return socket;
}

Result<> connect_to_our_user(int fd, std::string_view name) {
    WEFT_TRY(call_with_name(SYS_connect, fd, name));
    return check_user(fd, geteuid());
}

Result<sys::Descriptor> accept_our_user(int listener, std::string* peers_name) {
    sockaddr_un peer{};
    socklen_t size = sizeof peer;
    auto socket = sys::open_with(SYS_accept4, listener, &peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (!socket) return socket;
    // A server that has dropped root still has the name under which root's clients look for it.
    WEFT_TRY(check_user(socket->get(), user_behind(listener)));
    if (peers_name != nullptr && size > name_offset && size <= sizeof peer)
        peers_name->assign(&peer.sun_path[1], size - name_offset);
    return socket;
}

Result<> send_descriptor(int fd, int descriptor) {
    DescriptorMessage sent;
    cmsghdr* header = CMSG_FIRSTHDR(&sent.message);
    *header = {.cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
    return sys::call(SYS_sendmsg, fd, &sent.message, MSG_NOSIGNAL).map([](long) {});
}

// The message is only peeked at, because the kernel drops a descriptor for which it finds no number.
Result<sys::Descriptor> receive_descriptor(int fd) {
    const auto peek = [&]() -> Result<long> {
        DescriptorMessage received;
        WEFT_TRY(sys::call(SYS_recvmsg, fd, &received.message, MSG_PEEK | MSG_CMSG_CLOEXEC));
        const cmsghdr* header = CMSG_FIRSTHDR(&received.message);
        if (header == nullptr || header->cmsg_type != SCM_RIGHTS || header->cmsg_len != CMSG_LEN(sizeof(int)))
            return failure(std::errc::too_many_files_open);
        int number = 0;
        std::memcpy(&number, CMSG_DATA(header), sizeof number);
        return number;
    };
    return sys::up_to_hard_limit(peek).map([&](long number) {
        (void)sys::call(SYS_recvfrom, fd, nullptr, 0, 0, nullptr, nullptr);
        return sys::renumbered(static_cast<int>(number));
    });
}

Result<> grow_file(int file, std::size_t size) {
    if (!sys::may_grow_file_to(size)) return failure(std::errc::file_too_large);
    return sys::call(SYS_ftruncate, file, size).map([](long) {});
}

}  // namespace weft::transport::sockets
