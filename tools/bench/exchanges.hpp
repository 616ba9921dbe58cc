// Two peers in two processes, and the exchange of one message each way.
#pragma once

#include <array>

#include "tools/bench/peer.hpp"

namespace weft::bench {

inline constexpr std::uint32_t small = 64;

// The client gets the server's port. Each opens the device only after the fork.
template <typename Server, typename Client>
int run_peers(Server serve, Client run, Peer::Sizes sizes = {}) {
    std::array<int, 2> pipe_ends{};
    checked(pipe(pipe_ends.data()), "pipe");
    std::uint16_t port = 0;
    return run_both(
        [&] {
            Peer server{sizes};
            port = server.listen();
            checked(write(pipe_ends[1], &port, sizeof port), "write");
            serve(server);
        },
        [&] {
            close(pipe_ends[1]);
            if (read(pipe_ends[0], &port, sizeof port) != sizeof port) errx(1, "the server did not start");
            Peer client{sizes};
            run(client, port);
        });
}

inline void ask(Peer& client, rdma_cm_id* id, std::uint32_t size = small) {
    client.post(id, IBV_WR_SEND, size);
    client.await(IBV_WC_RECV);
}

inline void answer(Peer& server, rdma_cm_id* id, std::uint32_t size = small) {
    server.await(IBV_WC_RECV);
    server.post(id, IBV_WR_SEND, size);
}

}  // namespace weft::bench
