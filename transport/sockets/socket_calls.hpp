// Socket system calls in terms of addresses and results. Every socket is non-blocking.
#pragma once

#include <sys/socket.h>

#include "core/base/system.hpp"
#include "core/network/address.hpp"

namespace weft::transport::sockets {

Result<sys::Descriptor> open_socket(const Address& address, int type);
// A bound UDP socket for both IP versions, or for IPv4 alone on a host that has no IPv6.
Result<sys::Descriptor> open_dual_socket(std::uint16_t port, bool shared);
Result<> set_option(int fd, int level, int name, int value);
Result<int> get_option(int fd, int level, int name);
Result<> bind_socket(int fd, const Address& local);
// This also succeeds if the connection is only under way.
Result<> connect_socket(int fd, const Address& remote);
Result<Address> local_address(int fd);

// Each ICMP error then makes the UDP socket ready until it is taken, and may fail one send in passing.
Result<> queue_icmp_errors(int fd);
struct IcmpError {
    Address destination;  // The datagram that caused the error was sent here.
    std::errc reason{};
};
Result<IcmpError> take_icmp_error(int fd);

inline bool would_block(std::errc error) {
    return error == std::errc::resource_unavailable_try_again || error == std::errc::interrupted;
}

}  // namespace weft::transport::sockets
