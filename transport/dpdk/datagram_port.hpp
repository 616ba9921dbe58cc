// UDP ports over the DPDK transport's own stack.
#pragma once

#include "transport/dpdk/dpdk_transport.hpp"

namespace weft::transport::dpdk {

// The caller has checked that `local`'s port is free.
Handle<DatagramPort> make_datagram_port(DpdkTransport& transport, const Address& local,
                                        DatagramEvents& events);

}  // namespace weft::transport::dpdk
