// What the benchmark's programs share: timing, and a second process to talk to.
#pragma once

#include <err.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <numeric>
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

inline Times summarise(std::vector<double> times) {
    std::ranges::sort(times);
    return {times[times.size() / 2], times[times.size() * 99 / 100],
            std::reduce(times.begin(), times.end()) / static_cast<double>(times.size())};
}

template <typename Work>
Times time_each(std::size_t count, Work work) {
    std::vector<double> times(count);
    auto last = Clock::now();
    for (double& time : times) {
        work();
        const auto now = Clock::now();
        time = Microseconds{now - last}.count();
        last = now;
    }
    return summarise(std::move(times));
}

// The processes that this one starts stay there too.
inline void stay_on_this_core() {
    cpu_set_t core{};
    CPU_SET(sched_getcpu(), &core);
    checked(sched_setaffinity(0, sizeof core, &core), "sched_setaffinity");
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
