// TCP ports and streams over the DPDK transport's own stack.
#pragma once

#include "transport/dpdk/dpdk_transport.hpp"

namespace weft::transport::dpdk {

// The transport has reserved `local`'s port.
Handle<Port> make_tcp_port(DpdkTransport& transport, const Address& local);

}  // namespace weft::transport::dpdk
