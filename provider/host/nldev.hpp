// Answers requests of NETLINK_RDMA, as Linux's nldev does for `rdma` and for libibverbs.
#pragma once

#include <deque>

#include "core/network/netlink.hpp"
#include "provider/host/device_list.hpp"

namespace weft::host {

// The replies to one socket, in datagrams that fit the buffer of every netlink library.
class Replies {
public:
    explicit Replies(std::uint32_t port = 0) : port_(port) {}

    [[nodiscard]] netlink::Writer begin(const nlmsghdr& request, std::uint16_t type,
                                        std::uint16_t flags) const {
        return netlink::Writer{{0, type, flags, request.nlmsg_seq, port_}};
    }
    void add(netlink::Writer& message);

    std::deque<std::vector<std::byte>> datagrams;

private:
    std::uint32_t port_;
};

void answer_nldev(DeviceList& list, ByteView requests, Replies& replies);

}  // namespace weft::host
