// What perftest cannot measure, through stock libibverbs and librdmacm. Prints its figures as JSON.
#include <fmt/core.h>
#include <sys/resource.h>

#include <array>
#include <thread>

#include "core/settings/quantity.hpp"
#include "tools/bench/exchanges.hpp"

namespace weft::bench {
namespace {

constexpr const char* usage =
    "usage: scenarios read|connect|threads|messages|many COUNT, or scenarios crowd COUNT IDLE_QPS";

int read_from_polling_peer(std::size_t count) {
    const auto serve = [](Peer& server) {
        server.accept();
        server.await(IBV_WC_RECV);
    };
    return run_peers(serve, [&](Peer& client, std::uint16_t port) {
        rdma_cm_id* id = client.connect(port);
        const Times reads = time_each(count, [&] {
            client.post(id, IBV_WR_RDMA_READ, small);
            client.await(IBV_WC_RDMA_READ);
        });
        client.post(id, IBV_WR_SEND, small);
        client.await(IBV_WC_SEND);
        fmt::print("{{\"median\": {}}}\n", reads.median);
    });
}

// The idle QPs share the busy one's CQ, and each has carried a large message both ways.
int crowd(std::size_t count, std::size_t idle) {
    rlimit files{};
    checked(getrlimit(RLIMIT_NOFILE, &files), "getrlimit");
    files.rlim_cur = files.rlim_max;
    checked(setrlimit(RLIMIT_NOFILE, &files), "setrlimit");
    const auto serve = [&](Peer& server) {
        rdma_cm_id* busy = server.accept();
        const auto echo = [&] {
            server.post_receive(busy);
            answer(server, busy);
        };
        time_each(count, echo);
        for (std::size_t i = 0; i < idle; ++i) answer(server, server.accept(), Peer::buffer_size);
        time_each(count, echo);
        server.await(IBV_WC_SEND);
    };
    return run_peers(serve, [&](Peer& client, std::uint16_t port) {
        rdma_cm_id* busy = client.connect(port);
        const auto ping = [&] {
            client.post_receive(busy);
            ask(client, busy);
        };
        const Times alone = time_each(count, ping);
        const double used_alone = used_kibibytes();
        for (std::size_t i = 0; i < idle; ++i) ask(client, client.connect(port), Peer::buffer_size);
        const double added = used_kibibytes() - used_alone;
        fmt::print("{{\"alone\": {}, \"median\": {}, \"KiB each\": {}}}\n", alone.median / 2,
                   time_each(count, ping).median / 2, added / static_cast<double>(idle));
    });
}

int connections(std::size_t count) {
    const auto serve = [&](Peer& server) {
        server.use_events();
        for (std::size_t i = 0; i < count; ++i) {
            rdma_cm_id* id = server.accept();
            answer(server, id);
            server.dispose(id);
        }
    };
    return run_peers(serve, [&](Peer& client, std::uint16_t port) {
        client.use_events();
        const Times cycles = time_each(count, [&] {
            rdma_cm_id* id = client.connect(port);
            ask(client, id);
            expect_zero(rdma_disconnect(id), "rdma_disconnect");
            client.dispose(id);
        });
        fmt::print("{{\"per second\": {}}}\n", 1e6 / cycles.mean);
    });
}

// Both ends of a connection, so that one thread keeps one core busy and needs no other.
class Conversation {
public:
    Conversation() {
        const std::uint16_t port = server_.listen();
        const std::jthread acceptor{[this] { server_id_ = server_.accept(); }};
        client_id_ = client_.connect(port);
    }

    // callgrind counts each call of this by its name.
    [[gnu::noinline]] void send_and_receive() {
        server_.post_receive(server_id_);
        client_.post(client_id_, IBV_WR_SEND, small);
        client_.await(IBV_WC_SEND);
        server_.await(IBV_WC_RECV);
    }

    void run(std::size_t count) {
        for (std::size_t i = 0; i < count; ++i) {
            server_.post_receive(server_id_);
            client_.post_receive(client_id_);
            client_.post(client_id_, IBV_WR_SEND, small);
            answer(server_, server_id_);
            client_.await(IBV_WC_RECV);
        }
    }

private:
    Peer server_;
    Peer client_;
    rdma_cm_id* server_id_ = nullptr;
    rdma_cm_id* client_id_ = nullptr;
};

int messages(std::size_t count) {
    Conversation conversation;
    for (std::size_t i = 0; i < count; ++i) conversation.send_and_receive();
    return 0;
}

// Each of many QPs has a message under way, so that a poll finds many sockets ready.
int many_at_once(std::size_t count) {
    static constexpr std::size_t qps = 30;
    const auto exchange = [&](Peer& peer, auto open, bool speaks_first) {
        std::array<rdma_cm_id*, qps> ids{};
        std::ranges::generate(ids, open);
        const auto speak = [&] {
            for (rdma_cm_id* id : ids) peer.post_receive(id), peer.post(id, IBV_WR_SEND, small);
        };
        return time_each(count, [&] {
            if (speaks_first) speak();
            for (std::size_t i = 0; i < qps; ++i) peer.await(IBV_WC_RECV);
            if (!speaks_first) speak();
        });
    };
    const auto serve = [&](Peer& server) { exchange(server, [&] { return server.accept(); }, false); };
    return run_peers(serve, [&](Peer& client, std::uint16_t port) {
        fmt::print("{{\"median\": {}}}\n",
                   exchange(client, [&] { return client.connect(port); }, true).median);
    });
}

int threads(std::size_t count) {
    std::array<Conversation, 2> conversations;
    const double one = microseconds_for([&] { conversations[0].run(count); });
    const double two = microseconds_for([&] {
        const std::jthread other{[&] { conversations[1].run(count); }};
        conversations[0].run(count);
    });
    const double thousands = 1e3 * static_cast<double>(count);
    fmt::print("{{\"one\": {}, \"two\": {}}}\n", thousands / one, 2 * thousands / two);
    return 0;
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) {
    using namespace weft::bench;
    const std::vector<std::string_view> words{argv + 1, argv + argc};
    const auto number = [&](std::size_t index) {
        const std::uint64_t value = index < words.size() ? weft::parse_number(words[index]).value_or(0) : 0;
        if (value == 0) errx(2, usage);
        return value;
    };
    const std::size_t count = number(1);
    if (words[0] == "read") return read_from_polling_peer(count);
    if (words[0] == "crowd") return crowd(count, number(2));
    if (words[0] == "connect") return connections(count);
    if (words[0] == "messages") return messages(count);
    if (words[0] == "many") return many_at_once(count);
    if (words[0] == "threads") return threads(count);
    errx(2, usage);
}
