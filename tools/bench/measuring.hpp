// What the benchmark's programs share: timing, and a second process to talk to.
#pragma once

#include <err.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <string>
#include <vector>

namespace weft::bench {

using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

template <typename Number>
Number checked(Number result, const char* call) {
    if (result < 0) err(1, "%s", call);
    return result;
}

template <typename Work>
double microseconds_for(Work work) {
    const auto start = Clock::now();
    work();
    return Microseconds{Clock::now() - start}.count();
}

struct Times {
    double median;
    double p99;
    double mean;
};

template <typename Work>
Times time_each(std::size_t count, Work work) {
    std::vector<double> times(count);
    const auto start = Clock::now();
    auto last = start;
    for (double& time : times) {
        work();
        const auto now = Clock::now();
        time = Microseconds{now - last}.count();
        last = now;
    }
    std::ranges::sort(times);
    return {times[count / 2], times[count * 99 / 100],
            Microseconds{last - start}.count() / static_cast<double>(count)};
}

// Resident memory and page tables.
inline double used_kibibytes() {
    std::ifstream status{"/proc/self/status"};
    double total = 0;
    for (std::string word; status >> word;) {
        double amount = 0;
        if (word == "VmRSS:" || word == "VmPTE:") status >> amount;
        total += amount;
    }
    return total;
}

// Returns the exit status for `main`.
template <typename Server, typename Client>
int run_both(Server server, Client client) {
    if (checked(fork(), "fork") == 0) {
        server();
        return 0;
    }
    client();
    int status = 0;
    checked(wait(&status), "wait");
    return status == 0 ? 0 : 1;
}

}  // namespace weft::bench
