// Finds out that the peer of an rdma_cm connection has died. A kernel would have disconnected in its name.
//
// A process on this host is alive for as long as it holds its place on the port, even if a debugger has
// stopped it. Any other peer is probed when it is silent, and given up after `roce.keepalive`.
#pragma once

#include "provider/roce/stack.hpp"

namespace weft::provider::rocev2 {

class Vigil : Pinned {
public:
    // Ends in the exchange's `on_disconnected`, which may destroy it.
    Vigil(Stack& stack, roce::cm::Id exchange, std::uint32_t qp_number);

private:
    void look();
    void look_later();
    bool is_silent_for_too_long(const roce::cm::Peer& peer);

    Stack& stack_;
    roce::cm::Id exchange_;
    std::uint32_t qp_number_;
    Duration period_;
    std::uint64_t packets_heard_ = 0;
    std::uint32_t silent_looks_ = 0;
    Timer timer_;
};

}  // namespace weft::provider::rocev2
