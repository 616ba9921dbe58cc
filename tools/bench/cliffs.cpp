// Ordinary programs that a software device is apt to stall. Prints its figures as JSON.
#include <fmt/core.h>
#include <poll.h>

#include <atomic>
#include <span>

#include "core/settings/quantity.hpp"
#include "tools/bench/exchanges.hpp"

namespace weft::bench {
namespace {

constexpr const char* usage = "usage: cliffs burst|realtime|share|one-core|active|beside|descriptor COUNT";

std::atomic_ref<std::uint64_t> word_of(Peer& peer, std::size_t index) {
    return std::atomic_ref{reinterpret_cast<std::uint64_t*>(peer.buffer())[index]};
}

void spin_until(std::atomic_ref<std::uint64_t> word, std::uint64_t value) {
    while (word != value) sched_yield();
}

// The server polls until the client's last Send.
void serve_until_told(Peer& server) { answer(server, server.accept()), server.await(IBV_WC_SEND); }

// The client posts some Writes, of which the last is a flag, and spins on memory for the server's.
int burst(std::size_t count) {
    static constexpr std::array<std::size_t, 11> lengths{1, 2, 4, 5, 6, 8, 16, 32, 64, 128, 200};
    constexpr std::size_t flag = 1;
    constexpr std::size_t source = 2;
    const auto serve = [&](Peer& server) {
        rdma_cm_id* id = server.accept();
        for (std::uint64_t round = 1; round <= 2 * count * lengths.size(); ++round) {
            spin_until(word_of(server, flag), round);
            word_of(server, source) = round;
            server.post(id, IBV_WR_RDMA_WRITE, 8, 8 * source, 8 * flag);
            server.await(IBV_WC_RDMA_WRITE);
        }
    };
    const auto run = [&](Peer& client, std::uint16_t port) {
        rdma_cm_id* id = client.connect(port);
        std::uint64_t round = 0;
        const auto exchange_time = [&](std::size_t length, bool as_list) {
            ibv_sge piece{};
            std::vector requests(length, client.request(piece, IBV_WR_RDMA_WRITE, 8, 8 * source, 8 * flag));
            for (ibv_send_wr& request : std::span{requests}.first(length - 1)) {
                request.send_flags = request.wr.rdma.remote_addr = 0;
                if (as_list) request.next = &request + 1;
            }
            return time_each(count,
                             [&] {
                                 word_of(client, source) = ++round;
                                 for (std::size_t i = 0; i < (as_list ? 1 : length); ++i)
                                     Peer::post(id, requests[i]);
                                 spin_until(word_of(client, flag), round);
                                 client.await(IBV_WC_RDMA_WRITE);
                             })
                .median;
        };
        double worst = 0;
        for (const std::size_t length : lengths) {
            const double list = exchange_time(length, true);
            const double singly = exchange_time(length, false);
            worst = std::max(worst, singly / list);
            fmt::print(R"({0}"list {1}": {2}, "singly {1}": {3}, )", length == 1 ? "{" : "", length, list,
                       singly);
        }
        fmt::print("\"worst\": {}}}\n", worst);
    };
    return run_peers(serve, run, {.depth = 256});
}

// A pinned real-time client asks for a Write, and spins on memory without ever yielding.
int realtime(std::size_t count) {
    const auto serve = [&](Peer& server) {
        rdma_cm_id* id = server.accept();
        server.use_events();
        for (std::uint64_t round = 1; round <= count; ++round) {
            server.post_receive(id);
            server.await(IBV_WC_RECV);
            word_of(server, 0) = round;
            server.post(id, IBV_WR_RDMA_WRITE, 8);
        }
    };
    return run_peers(serve, [&](Peer& client, std::uint16_t port) {
        stay_on_this_core();
        const sched_param priority{1};
        checked(sched_setscheduler(0, SCHED_FIFO, &priority), "sched_setscheduler");
        rdma_cm_id* id = client.connect(port);
        std::uint64_t round = 0;
        const Times trips = time_each(count, [&] {
            client.post(id, IBV_WR_SEND, 0);
            ++round;
            for (const auto end = Clock::now() + std::chrono::seconds{5}; word_of(client, 0) != round;) {
                if (Clock::now() > end) errx(1, "the Write did not land");
            }
            client.await(IBV_WC_SEND);
        });
        fmt::print("{{\"median\": {}}}\n", trips.median);
    });
}

// The client computes for 1 µs between polls of an empty CQ, on one core with a busy server.
int share(std::size_t milliseconds) {
    stay_on_this_core();
    const auto serve = [](Peer& server) {
        server.accept();
        while (word_of(server, 1) != 0) continue;
    };
    return run_peers(serve, [&](Peer& client, std::uint16_t port) {
        rdma_cm_id* id = client.connect(port);
        const std::clock_t before = std::clock();
        const double time = microseconds_for([&] {
            for (const auto end = Clock::now() + std::chrono::milliseconds{milliseconds};
                 Clock::now() < end;) {
                for (const auto next = Clock::now() + std::chrono::microseconds{1}; Clock::now() < next;)
                    continue;
                client.poll();
            }
        });
        fmt::print("{{\"percent\": {}}}\n", 100 * static_cast<double>(std::clock() - before) / time);
        word_of(client, 1) = 0;
        client.post(id, IBV_WR_RDMA_WRITE, 16);
        client.await(IBV_WC_RDMA_WRITE);
    });
}

// One message is under way at a time: first always on one QP, and then on each of many in turn.
int ping_pong(std::size_t count, std::size_t qps) {
    const auto exchange = [&](Peer& peer, auto open, auto step) {
        std::vector<rdma_cm_id*> ids(qps);
        std::ranges::generate(ids, open);
        std::size_t turn = 0;
        const auto latency_among = [&](std::size_t active) {
            return time_each(count,
                             [&] {
                                 rdma_cm_id* id = ids[turn++ % active];
                                 peer.post_receive(id);
                                 step(peer, id, small);
                             })
                       .median /
                   2;
        };
        return std::array{latency_among(1), latency_among(qps)};
    };
    const auto serve = [&](Peer& server) {
        exchange(server, [&] { return server.accept(); }, answer);
        server.await(IBV_WC_SEND);
    };
    return run_peers(serve, [&](Peer& client, std::uint16_t port) {
        const auto [one, many] = exchange(client, [&] { return client.connect(port); }, ask);
        fmt::print("{{\"one\": {}, \"median\": {}}}\n", one, many);
    });
}

// While one QP carries a large Write, another on the same CQ does small Reads, between registrations.
int beside(std::size_t mebibytes) {
    const auto size = static_cast<std::uint32_t>(mebibytes << 20);
    const auto serve = [](Peer& server) { server.accept(), serve_until_told(server); };
    const auto run = [&](Peer& client, std::uint16_t port) {
        rdma_cm_id* large = client.connect(port);
        rdma_cm_id* id = client.connect(port);
        std::vector<double> reads;
        std::vector<double> verbs;
        bool is_written = false;
        const auto has_read = [&] {
            std::optional<ibv_wc_opcode> done;
            verbs.push_back(microseconds_for([&] { done = client.poll(); }));
            is_written |= done == IBV_WC_RDMA_WRITE;
            return done == IBV_WC_RDMA_READ;
        };
        for (client.post(large, IBV_WR_RDMA_WRITE, size); !is_written;) {
            reads.push_back(microseconds_for([&] {
                for (client.post(id, IBV_WR_RDMA_READ, small); !has_read();) continue;
            }));
            verbs.push_back(
                microseconds_for([&] { ibv_dereg_mr(ibv_reg_mr(id->pd, client.buffer(), small, 0)); }));
        }
        ask(client, id);
        fmt::print("{{\"median\": {}, \"p99\": {}, \"verb\": {}}}\n", summarise(reads).median,
                   summarise(verbs).p99, std::ranges::max(verbs));
    };
    return run_peers(serve, run, {.buffer = size});
}

// After many quick waits inside ibv_get_cq_event, the client waits in poll(2) for an event of its own making.
int descriptor(std::size_t count) {
    constexpr std::size_t quick_waits = 100;
    const auto serve = [&](Peer& server) {
        rdma_cm_id* id = server.accept();
        for (std::size_t i = 0; i < count * quick_waits; ++i) server.post_receive(id), answer(server, id);
        answer(server, id), server.await(IBV_WC_SEND);
    };
    return run_peers(serve, [&](Peer& client, std::uint16_t port) {
        rdma_cm_id* id = client.connect(port);
        client.use_events();
        std::vector<double> waits(count);
        for (double& wait : waits) {
            for (std::size_t i = 0; i < quick_waits; ++i) client.post_receive(id), ask(client, id);
            expect_zero(ibv_req_notify_cq(id->qp->send_cq, 0), "ibv_req_notify_cq");
            pollfd channel{.fd = id->qp->send_cq->channel->fd, .events = POLLIN};
            wait = microseconds_for([&] {
                client.post(id, IBV_WR_RDMA_WRITE, small);
                checked(::poll(&channel, 1, -1), "poll");
            });
            client.await(IBV_WC_RDMA_WRITE);
        }
        ask(client, id);
        fmt::print("{{\"median\": {}}}\n", summarise(waits).median);
    });
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) {
    using namespace weft::bench;
    const std::size_t count = argc == 3 ? weft::parse_number(argv[2]).value_or(0) : 0;
    const std::string_view name = count != 0 ? argv[1] : "";
    if (name == "burst") return burst(count);
    if (name == "realtime") return realtime(count);
    if (name == "share") return share(count);
    if (name == "one-core") return stay_on_this_core(), ping_pong(count, 1);
    if (name == "active") return ping_pong(count, 100);
    if (name == "beside") return beside(count);
    if (name == "descriptor") return descriptor(count);
    errx(2, usage);
}
