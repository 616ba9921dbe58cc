#include "transport/sockets/neighbours.hpp"

#include <linux/neighbour.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include "core/network/netlink.hpp"
#include "transport/sockets/socket_calls.hpp"

namespace weft::transport::sockets {
namespace {

using netlink::read_as;
using Reply = std::vector<std::byte>;

ByteView ip_bytes(const Address& address) {
    return std::span{address.ip}.first(address.family == Address::Family::ipv4 ? 4 : 16);
}

// Returns what follows the reply's header.
Result<Reply> ask_kernel(int fd, netlink::Writer& request) {
    const ByteView bytes = request.finish();
    WEFT_TRY(sys::call(SYS_sendto, fd, bytes.data(), bytes.size(), 0, nullptr, 0));
    Reply reply(1024);
    WEFT_TRY(sys::call(SYS_recvfrom, fd, reply.data(), reply.size(), MSG_DONTWAIT, nullptr, nullptr));
    const auto header = read_as<nlmsghdr>(reply);
    reply.erase(reply.begin(), reply.begin() + sizeof header);
    if (header.nlmsg_type == NLMSG_ERROR) return failure(std::errc{-read_as<int>(reply)});
    return reply;
}

// With a source, the lookup honours `ip rule from`.
Result<Reply> ask_for_route(int fd, const Address& source, const Address& remote) {
    const auto bits = static_cast<std::uint8_t>(8 * ip_bytes(remote).size());
    netlink::Writer request{{.nlmsg_type = RTM_GETROUTE, .nlmsg_flags = NLM_F_REQUEST}};
    request.append(rtmsg{static_cast<std::uint8_t>(remote.domain()), bits, bits});
    request.add_bytes(RTA_DST, ip_bytes(remote)).add_bytes(RTA_SRC, ip_bytes(source));
    if (remote.scope != 0) request.add(RTA_OIF, remote.scope);
    return ask_kernel(fd, request);
}

Result<std::uint16_t> neighbour_state(int fd, const Address& neighbour, int interface) {
    netlink::Writer request{{.nlmsg_type = RTM_GETNEIGH, .nlmsg_flags = NLM_F_REQUEST}};
    request.append(
        ndmsg{.ndm_family = static_cast<std::uint8_t>(neighbour.domain()), .ndm_ifindex = interface});
    request.add_bytes(NDA_DST, ip_bytes(neighbour));
    return ask_kernel(fd, request).map([](const Reply& reply) { return read_as<ndmsg>(reply).ndm_state; });
}

bool has_neighbours(int fd, int interface) {
    ifreq request{};
    request.ifr_ifindex = interface;
    return sys::call(SYS_ioctl, fd, SIOCGIFNAME, &request) &&
           sys::call(SYS_ioctl, fd, SIOCGIFFLAGS, &request) &&
           (request.ifr_flags & (IFF_NOARP | IFF_POINTOPOINT | IFF_LOOPBACK)) == 0;
}

// Without privilege, only a packet makes the kernel ask. An empty one goes to the discard port (RFC 863).
Result<> solicit(const Address& source, Address neighbour, int interface) {
    const auto socket = open_socket(neighbour, SOCK_DGRAM);
    if (!socket) return failure(socket.error());
    WEFT_TRY(bind_socket(socket->get(), source.with_port(0)));
    WEFT_TRY(set_option(socket->get(), SOL_SOCKET, SO_BINDTOIFINDEX, interface));
    const sockaddr_in6 to = neighbour.with_port(9).to_sockaddr();
    return sys::call(SYS_sendto, socket->get(), "", 0, MSG_DONTROUTE, &to, neighbour.sockaddr_size())
        .map([](long) {});
}

bool means_no_route(std::errc error) {
    using enum std::errc;
    return error == network_unreachable || error == host_unreachable || error == invalid_argument;
}

}  // namespace

Result<bool> resolve_next_hop(const Address& source, const Address& remote) {
    if (remote.is_loopback() || remote.is_multicast() || remote.same_host(source)) return true;
    const auto kernel = sys::open_with(SYS_socket, AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (!kernel) return true;
    const auto route = ask_for_route(kernel->get(), source, remote);
    if (!route) return means_no_route(route.error()) ? Result<bool>{failure(route.error())} : true;

    const ByteView attributes = netlink::skip(*route, sizeof(rtmsg));
    const int interface = read_as<int>(netlink::find_attribute(attributes, RTA_OIF).value_or(ByteView{}));
    if (read_as<rtmsg>(*route).rtm_type != RTN_UNICAST || netlink::find_attribute(attributes, RTA_VIA) ||
        !has_neighbours(kernel->get(), interface)) {
        return true;
    }
    const auto gateway = netlink::find_attribute(attributes, RTA_GATEWAY);
    const Address next_hop = gateway ? Address::from_bytes(*gateway) : remote;
    const auto state = neighbour_state(kernel->get(), next_hop, interface);
    if (state == NUD_INCOMPLETE) return false;
    const bool is_unknown = state ? *state == NUD_NONE || *state == NUD_FAILED
                                  : state.error() == std::errc::no_such_file_or_directory;
    return !is_unknown || !solicit(source, next_hop, interface);
}

}  // namespace weft::transport::sockets
