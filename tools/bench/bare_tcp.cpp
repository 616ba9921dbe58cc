// The baseline: two processes on a loopback TCP connection, with nothing between them and the socket.
// Usage: bare_tcp ping-pong|stream spin|block SIZE COUNT. Prints its figures as JSON.
#include <err.h>
#include <fmt/core.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <span>
#include <vector>

#include "core/quantity.hpp"

namespace {

using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

// Large enough to take all that has arrived, and small enough to stay in the cache.
constexpr std::size_t stream_read_size = 256 * 1024;

struct Plan {
    bool is_stream;
    int flags;  // MSG_DONTWAIT to spin.
    std::size_t size;
    std::size_t count;
};

template <typename Number>
Number checked(Number result, const char* call) {
    if (result < 0) err(1, "%s", call);
    return result;
}

std::pair<int, int> connected_pair() {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t length = sizeof address;
    const int listener = checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
    checked(bind(listener, generic, length), "bind");
    checked(listen(listener, 1), "listen");
    checked(getsockname(listener, generic, &length), "getsockname");
    const int client = checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
    checked(connect(client, generic, length), "connect");
    const int server = checked(accept(listener, nullptr, nullptr), "accept");
    close(listener);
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
        if (received < 0 && errno == EAGAIN) continue;
        if (received == 0) errx(1, "the other end closed early");
        total -= static_cast<std::size_t>(checked(received, "recv"));
    }
}

void serve(int socket, const Plan& plan) {
    std::vector<char> buffer(plan.is_stream ? stream_read_size : plan.size, 1);
    send_all(socket, {buffer.data(), 1}, plan.flags);  // Ready.
    if (plan.is_stream) {
        receive(socket, buffer, plan.size * plan.count, plan.flags);
        send_all(socket, {buffer.data(), 1}, plan.flags);
        return;
    }
    for (std::size_t i = 0; i < plan.count; ++i) {
        receive(socket, buffer, plan.size, plan.flags);
        send_all(socket, buffer, plan.flags);
    }
}

// As in perftest, a latency is half a round trip.
void measure_ping_pong(int socket, std::span<char> message, const Plan& plan) {
    std::vector<double> round_trips(plan.count);
    auto last = Clock::now();
    for (double& round_trip : round_trips) {
        send_all(socket, message, plan.flags);
        receive(socket, message, message.size(), plan.flags);
        const auto now = Clock::now();
        round_trip = Microseconds{now - last}.count();
        last = now;
    }
    std::ranges::sort(round_trips);
    const double median = round_trips[plan.count / 2];
    fmt::print(R"({{"median": {}, "p99": {}, "round trip": {}}})", median / 2,
               round_trips[plan.count * 99 / 100] / 2, median);
}

void measure_stream(int socket, std::span<char> message, const Plan& plan) {
    const auto start = Clock::now();
    for (std::size_t i = 0; i < plan.count; ++i) send_all(socket, message, plan.flags);
    receive(socket, message, 1, plan.flags);
    const double millions_a_second =
        static_cast<double>(plan.count) / Microseconds{Clock::now() - start}.count();
    fmt::print(R"({{"MiB/s": {}, "M/s": {}}})",
               millions_a_second * 1e6 * static_cast<double>(plan.size) / (1 << 20), millions_a_second);
}

Plan read_plan(const std::vector<std::string_view>& words) {
    if (words.size() == 4 && (words[0] == "ping-pong" || words[0] == "stream") &&
        (words[1] == "spin" || words[1] == "block")) {
        const Plan plan{words[0] == "stream", words[1] == "spin" ? MSG_DONTWAIT : 0,
                        weft::parse_size(words[2]).value_or(0), weft::parse_number(words[3]).value_or(0)};
        if (plan.size > 0 && plan.count > 0) return plan;
    }
    errx(2, "usage: bare_tcp ping-pong|stream spin|block SIZE COUNT");
}

}  // namespace

int main(int argc, char** argv) {
    const Plan plan = read_plan({argv + 1, argv + argc});
    const auto [client, server] = connected_pair();
    // A stream keeps Nagle's algorithm, which joins its small writes.
    const int no_delay = plan.is_stream ? 0 : 1;
    for (const int end : {client, server}) {
        checked(setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &no_delay, sizeof no_delay), "setsockopt");
    }
    if (checked(fork(), "fork") == 0) {
        close(client);
        serve(server, plan);
        return 0;
    }
    close(server);
    std::vector<char> message(plan.size, 1);
    receive(client, message, 1, 0);
    (plan.is_stream ? measure_stream : measure_ping_pong)(client, message, plan);
    fmt::print("\n");
    int status = 0;
    checked(wait(&status), "wait");
    return status == 0 ? 0 : 1;
}
