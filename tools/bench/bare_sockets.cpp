// The baselines: two processes with nothing between them and their sockets. Prints its figures as JSON.
#include <arpa/inet.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <linux/udp.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/socket.h>

#include <span>

#include "core/settings/quantity.hpp"
#include "tools/bench/measuring.hpp"

namespace weft::bench {
namespace {

constexpr const char* usage =
    "usage: bare_sockets tcp|udp ping-pong|stream|connect spin|yield|block SIZE COUNT [NETNS IPV4]";

// Large enough to take all that has arrived, and small enough to stay in the cache.
constexpr std::size_t stream_read_size = 256 * 1024;
// RoCE's largest payload, and as many of them as one GSO send can hold.
constexpr int datagram_size = 4096;
constexpr std::size_t gso_batch_size = 15 * std::size_t{datagram_size};

struct Plan {
    bool is_udp;
    std::string_view pattern;
    int flags;  // MSG_DONTWAIT to spin.
    std::size_t size;
    std::size_t count;
    const char* server_namespace = nullptr;
    const char* server_address = "127.0.0.1";
};

bool yields = false;  // Both ends share one core.

void set_option(int socket, int level, int name, int value) {
    checked(setsockopt(socket, level, name, &value, sizeof value), "setsockopt");
}

sockaddr_in address_of(int socket) {
    sockaddr_in address{};
    socklen_t length = sizeof address;
    checked(getsockname(socket, reinterpret_cast<sockaddr*>(&address), &length), "getsockname");
    return address;
}

void connect_to(int socket, const sockaddr_in& address) {
    checked(connect(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address), "connect");
}

void enter(const char* network_namespace) {
    checked(setns(checked(open(network_namespace, O_RDONLY), network_namespace), CLONE_NEWNET), "setns");
}

int server_socket(const Plan& plan, int type) {
    const int home = checked(open("/proc/self/ns/net", O_RDONLY), "/proc/self/ns/net");
    if (plan.server_namespace != nullptr) enter(plan.server_namespace);
    const int server = checked(socket(AF_INET, type, 0), "socket");
    if (plan.server_namespace != nullptr) checked(setns(home, CLONE_NEWNET), "setns");
    const sockaddr_in address{.sin_family = AF_INET, .sin_addr = {inet_addr(plan.server_address)}};
    checked(bind(server, reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind");
    if (type == SOCK_STREAM) checked(listen(server, 128), "listen");
    return server;
}

int client_socket(int type, const sockaddr_in& server) {
    const int client = checked(socket(AF_INET, type, 0), "socket");
    connect_to(client, server);
    return client;
}

struct Ends {
    int client;
    int server;
};

Ends tcp_pair(const Plan& plan) {
    const int listener = server_socket(plan, SOCK_STREAM);
    const int client = client_socket(SOCK_STREAM, address_of(listener));
    const Ends ends{client, checked(accept(listener, nullptr, nullptr), "accept")};
    // A stream keeps Nagle's algorithm, which joins its small writes.
    for (const int end : {ends.client, ends.server})
        set_option(end, IPPROTO_TCP, TCP_NODELAY, plan.pattern == "stream" ? 0 : 1);
    return ends;
}

Ends udp_pair(const Plan& plan) {
    const int server = server_socket(plan, SOCK_DGRAM);
    const int client = client_socket(SOCK_DGRAM, address_of(server));
    connect_to(server, address_of(client));
    return {client, server};
}

void send_all(int socket, std::span<const char> bytes, int flags) {
    while (!bytes.empty()) {
        const ssize_t sent = send(socket, bytes.data(), bytes.size(), flags);
        if (sent < 0 && errno == EAGAIN) continue;
        bytes = bytes.subspan(static_cast<std::size_t>(checked(sent, "send")));
    }
}

void receive(int socket, std::span<char> buffer, std::size_t total, int flags) {
    while (total > 0) {
        const ssize_t received = recv(socket, buffer.data(), std::min(total, buffer.size()), flags);
        if (received < 0 && errno == EAGAIN && (!yields || sched_yield() == 0)) continue;
        if (received == 0) errx(1, "the other end closed early");
        total -= static_cast<std::size_t>(checked(received, "recv"));
    }
}

void print_rates(double bytes, double microseconds, const Plan& plan) {
    fmt::print("{{\"MiB/s\": {}, \"M/s\": {}}}\n", bytes / microseconds * 1e6 / (1 << 20),
               bytes / microseconds / static_cast<double>(plan.size));
}

// As in perftest, a latency is half a round trip.
int ping_pong(const Plan& plan) {
    const Ends ends = plan.is_udp ? udp_pair(plan) : tcp_pair(plan);
    std::vector<char> message(plan.size, 1);
    const auto serve = [&] {
        for (std::size_t i = 0; i < plan.count; ++i) {
            receive(ends.server, message, plan.size, plan.flags);
            send_all(ends.server, message, plan.flags);
        }
    };
    return run_both(serve, [&] {
        const Times trips = time_each(plan.count, [&] {
            send_all(ends.client, message, plan.flags);
            receive(ends.client, message, plan.size, plan.flags);
        });
        fmt::print("{{\"median\": {}, \"mean\": {}, \"p99\": {}, \"round trip\": {}}}\n", trips.median / 2,
                   trips.mean / 2, trips.p99 / 2, trips.median);
    });
}

int tcp_stream(const Plan& plan) {
    const Ends ends = tcp_pair(plan);
    std::vector<char> buffer(std::max(plan.size, stream_read_size), 1);
    const auto serve = [&] {
        send_all(ends.server, {buffer.data(), 1}, plan.flags);  // Ready.
        receive(ends.server, {buffer.data(), stream_read_size}, plan.size * plan.count, plan.flags);
        send_all(ends.server, {buffer.data(), 1}, plan.flags);
    };
    return run_both(serve, [&] {
        receive(ends.client, buffer, 1, 0);
        const double time = microseconds_for([&] {
            for (std::size_t i = 0; i < plan.count; ++i)
                send_all(ends.client, {buffer.data(), plan.size}, plan.flags);
            receive(ends.client, buffer, 1, plan.flags);
        });
        print_rates(static_cast<double>(plan.size * plan.count), time, plan);
    });
}

// Nothing paces the sender, and only what arrives is counted. A TCP connection tells when it is over.
int udp_stream(const Plan& plan) {
    const Ends control = tcp_pair(plan);
    const Ends ends = udp_pair(plan);
    set_option(ends.client, IPPROTO_UDP, UDP_SEGMENT, datagram_size);
    set_option(ends.client, SOL_SOCKET, SO_SNDBUF, 4 << 20);
    set_option(ends.server, IPPROTO_UDP, UDP_GRO, 1);
    set_option(ends.server, SOL_SOCKET, SO_RCVBUF, 4 << 20);
    std::vector<char> buffer(stream_read_size, 1);
    const auto send_gso_batches = [&] {
        receive(control.client, buffer, 1, 0);
        for (std::size_t sent = 0; sent < plan.size * plan.count; sent += gso_batch_size)
            send_all(ends.client, {buffer.data(), gso_batch_size}, plan.flags);
        send_all(control.client, {buffer.data(), 1}, 0);
    };
    return run_both(send_gso_batches, [&] {
        double bytes = 0;
        const double time = microseconds_for([&] {
            send_all(control.server, {buffer.data(), 1}, 0);
            // Once the sender has finished, one more round takes what is still queued.
            for (bool is_over = false;; is_over = recv(control.server, buffer.data(), 1, MSG_DONTWAIT) >= 0) {
                for (int misses = 0; misses < 64;) {
                    const ssize_t size = recv(ends.server, buffer.data(), buffer.size(), MSG_DONTWAIT);
                    misses = size < 0 ? misses + 1 : 0;
                    bytes += static_cast<double>(std::max<ssize_t>(size, 0));
                }
                if (is_over) break;
            }
        });
        print_rates(bytes, time, plan);
    });
}

int connections(const Plan& plan) {
    const int listener = server_socket(plan, SOCK_STREAM);
    const sockaddr_in address = address_of(listener);
    std::vector<char> message(plan.size, 1);
    const auto serve = [&] {
        for (std::size_t i = 0; i < plan.count; ++i) {
            const int server = checked(accept(listener, nullptr, nullptr), "accept");
            receive(server, message, plan.size, plan.flags);
            send_all(server, message, plan.flags);
            checked(recv(server, message.data(), 1, 0), "recv");  // The client closes first.
            close(server);
        }
    };
    return run_both(serve, [&] {
        const Times cycles = time_each(plan.count, [&] {
            const int client = client_socket(SOCK_STREAM, address);
            send_all(client, message, plan.flags);
            receive(client, message, plan.size, plan.flags);
            close(client);
        });
        fmt::print("{{\"per second\": {}}}\n", 1e6 / cycles.mean);
    });
}

Plan read_plan(const std::vector<std::string_view>& words) {
    if (words.size() != 5 && words.size() != 7) errx(2, usage);
    Plan plan{words[0] == "udp", words[1], words[2] == "block" ? 0 : MSG_DONTWAIT,
              parse_size(words[3]).value_or(0), parse_number(words[4]).value_or(0)};
    if (plan.size == 0 || plan.count == 0) errx(2, usage);
    yields = words[2] == "yield";
    if (yields) stay_on_this_core();
    if (words.size() == 7) {
        plan.server_namespace = words[5].data();
        plan.server_address = words[6].data();
    }
    return plan;
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) {
    using namespace weft::bench;
    const Plan plan = read_plan({argv + 1, argv + argc});
    if (plan.pattern == "ping-pong") return ping_pong(plan);
    if (plan.pattern == "stream") return plan.is_udp ? udp_stream(plan) : tcp_stream(plan);
    if (plan.pattern == "connect" && !plan.is_udp) return connections(plan);
    errx(2, usage);
}
