// One rank of an allreduce over Gloo's ibverbs transport, which checks every sum.
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

#include <cstdio>
#include <cstdlib>

// Neither Gloo's allreduce nor its barriers wait for their last sends. A pair completes them in order, so
// waiting for one more is enough.
static void take_leave(gloo::Context& context) {
    const int slot = context.nextSlot();
    for (int peer = 0; peer < context.size; ++peer) {
        if (peer == context.rank) continue;
        int out = 0;
        int in = 0;
        const auto sent = context.getPair(peer)->createSendBuffer(slot, &out, sizeof out);
        const auto received = context.getPair(peer)->createRecvBuffer(slot, &in, sizeof in);
        sent->send();
        sent->waitSend();
        received->waitRecv();
    }
}

int main(int argc, char** argv) {
    if (argc != 4) {
        std::fputs("usage: gloo_allreduce RANK RANKS SHARED_DIRECTORY\n", stderr);
        return 2;
    }
    const int rank = std::stoi(argv[1]);
    const int ranks = std::stoi(argv[2]);
    auto device = gloo::transport::ibverbs::CreateDevice({.name = "", .port = 1, .index = 0});
    gloo::rendezvous::FileStore store{argv[3]};
    const auto context = std::make_shared<gloo::rendezvous::Context>(rank, ranks);
    context->setTimeout(std::chrono::minutes{2});
    context->connectFullMesh(store, device);

    constexpr int count = 1 << 18;
    constexpr int rounds = 3;
    std::vector<long> values(count);
    gloo::AllreduceRingChunked<long> allreduce{context, {values.data()}, count};
    int right = 0;
    for (long round = 0; round < rounds; ++round) {
        for (long i = 0; i < count; ++i) values[i] = (rank + 1) * (i + round);
        allreduce.run();
        for (long i = 0; i < count; ++i) right += values[i] == ranks * (ranks + 1) / 2 * (i + round) ? 1 : 0;
    }
    take_leave(*context);
    std::printf("%d of %d sums are right\n", right, rounds * count);
    // No destructors run: a pair's does not wait for Gloo's own thread, which may still be using it.
    std::exit(right == rounds * count ? 0 : 1);
}
