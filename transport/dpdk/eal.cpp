// Builds EAL's command line, starts EAL, and runs work on its threads.
#include "transport/dpdk/eal.hpp"

#include <getopt.h>
#include <pthread.h>
#include <rte_alarm.h>
#include <rte_eal.h>
#include <sys/resource.h>

#include <csignal>
#include <future>

#include "core/base/thread.hpp"
#include "core/settings/spelling.hpp"
#include "transport/dpdk/messages.hpp"

namespace weft::transport::dpdk::eal {
namespace {

std::vector<std::string> command_line(const Device& device, const DpdkSettings& settings) {
    // With one lcore, EAL starts no worker threads. The application's threads do the polling.
    std::vector<std::string> words{"weft", fmt::format("--lcores=0@{}", std::max(sched_getcpu(), 0)),
                                   "--no-telemetry"};
    if (device.kind == Device::Kind::pci) {
        const bool huge = settings.eal.find("--no-huge") == std::string::npos;
        words.insert(words.end(), {"-a", device.devargs(), huge ? "--in-memory" : "--no-shconf"});
        if (!huge) words.insert(words.end(), {"-m", "256"});
    } else {
        words.insert(words.end(), {"--no-pci", "--no-huge", "-m", "256", "--iova-mode=va", "--no-shconf"});
    }
    for (const std::string_view word : split(settings.eal, " \t")) words.emplace_back(word);
    return words;
}

Result<void, std::string> initialise(const Device& device, const DpdkSettings& settings) {
    static std::vector<std::string> words;  // EAL keeps pointers into them.
    words = command_line(device, settings);
    log::debug("dpdk: starting EAL as: {}", join(words, " "));
    std::vector<char*> arguments;
    for (std::string& word : words) {
        // EAL would print its help and end the process.
        if (word == "-h" || word.starts_with("--he"))
            return failure("dpdk.eal cannot ask for help: leave out " + word);
        arguments.push_back(word.data());
    }
    arguments.push_back(nullptr);

    messages::capture(device.kind == Device::Kind::af_xdp);
    rlimit descriptors{};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    const int getopt_errors = opterr;  // EAL restores the rest of getopt's state.
    const int parsed = rte_eal_init(static_cast<int>(words.size()), arguments.data());
    opterr = getopt_errors;
    // EAL raises the limit, to have a descriptor for each hugepage. Programs that use select rely on it.
    if (device.kind != Device::Kind::pci) setrlimit(RLIMIT_NOFILE, &descriptors);
    if (parsed >= 0) let_process_end_without_one_thread();  // EAL's interrupt thread never ends.
    if (parsed >= 0 && static_cast<std::size_t>(parsed) + 1 == words.size()) return {};

    const std::string reason = parsed < 0 ? messages::take_errors() : "an argument is not an option";
    if (settings.eal.empty())
        return failure(fmt::format("DPDK did not start ({}): set log to debug for more", reason));
    return failure(
        fmt::format("DPDK did not start ({}): check dpdk.eal, which is '{}'", reason, settings.eal));
}

}  // namespace

Result<void, std::string> run_apart(std::function<void()> work) {
    sigset_t blocked;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGBUS);  // EAL catches it while it tries out a hugepage.
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setsigmask_np(&attributes, &blocked);
    const auto run = [](void* function) -> void* {
        (*static_cast<std::function<void()>*>(function))();
        return nullptr;
    };
    pthread_t thread{};
    const int error = pthread_create(&thread, &attributes, run, &work);
    pthread_attr_destroy(&attributes);
    if (error != 0) return failure("cannot start a thread for DPDK: " + log::describe(std::errc{error}));

    int cancel_state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_join(thread, nullptr);
    pthread_setcancelstate(cancel_state, nullptr);
    return {};
}

// A failure is remembered too, because EAL cannot be started twice.
Result<void, std::string> start(const Device& device, const DpdkSettings& settings) {
    static const pid_t owner = getpid();
    static const auto outcome = initialise(device, settings);
    if (getpid() != owner) {
        return failure(
            "DPDK's memory is the parent process's: fork before the first RDMA call, or exec afterwards");
    }
    return outcome;
}

void run_between_events(std::function<void()> work) {
    std::packaged_task<void()> task{std::move(work)};
    const std::future<void> done = task.get_future();
    const auto run = [](void* pointer) {
        auto own = std::move(*static_cast<std::packaged_task<void()>*>(pointer));
        own();
    };
    if (rte_eal_alarm_set(1, run, &task) != 0) task();
    done.wait();
}

}  // namespace weft::transport::dpdk::eal
