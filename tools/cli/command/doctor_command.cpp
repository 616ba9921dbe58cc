// `weft doctor`: checks what weft needs of this host, and says how to mend what fails.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "core/base/system.hpp"
#include "core/settings/devices.hpp"
#include "core/settings/spelling.hpp"
#include "tools/cli/command/launch.hpp"
#include "tools/cli/command/loopback_check.hpp"
#include "transport/memory/conditions.hpp"
#include "transport/sockets/batch_reader.hpp"

namespace weft::command {
namespace {

constexpr unsigned child_time_limit_seconds = 30;

// After a failure, later checks would only fail in its wake.
enum class CheckStatus : std::uint8_t { ok, failed, note };

struct Finding {
    CheckStatus status;
    std::string text;
    std::string remedy;
};

Finding check_rdma_core(const Configuration& /*configuration*/) {
    const auto file = library_file(cm_library).and_then([](auto&&) { return library_file(verbs_library); });
    if (!file) {
        return {CheckStatus::failed, file.error(),
                "Install rdma-core's libraries: `apt install libibverbs1 librdmacm1` or "
                "`dnf install libibverbs librdmacm`."};
    }
    return {CheckStatus::ok, *file};
}

Finding check_io_uring(const Configuration& configuration) {
    if (configuration.settings.poller != Poller::io_uring)
        return {CheckStatus::ok, "not used, since poller is not io_uring"};
    const auto reader = transport::sockets::BatchReader::open();
    if (reader) return {CheckStatus::ok, "available"};
    const std::string cause = fmt::format("not available ({})", log::describe(reader.error()));
    const std::string needs =
        "io_uring needs Linux 5.18, the sysctl kernel.io_uring_disabled at 0, and a seccomp profile that "
        "allows it.";
    return {CheckStatus::failed, cause, needs + " Or set poller to auto."};
}

std::string read_to_end(const sys::Descriptor& pipe) {
    std::string text;
    std::array<char, 4096> chunk{};
    for (ssize_t count = 0; (count = read(pipe.get(), chunk.data(), chunk.size())) > 0;) {
        text.append(chunk.data(), static_cast<std::size_t>(count));
    }
    return text;
}

// Runs `weft doctor --in-child STEP` as `weft run` would. The error is all that the child had to say.
Result<void, std::string> run_in_child(const std::string& step, const Configuration& configuration) {
    const auto variables = launch_variables(configuration, current_environment());
    if (!variables) return failure(variables.error());
    // A parent may have left these ignored, which would cost us the child's status and its time limit.
    for (const int number : {SIGCHLD, SIGALRM}) (void)std::signal(number, SIG_DFL);
    std::array<int, 2> ends{};
    const pid_t child = pipe2(ends.data(), O_CLOEXEC) == 0 ? fork() : -1;
    if (child < 0) return failure("cannot start a process: " + log::describe(std::errc{errno}));
    if (child == 0) {
        dup2(ends[1], STDERR_FILENO);
        alarm(child_time_limit_seconds);
        const std::errc error = execute({"/proc/self/exe", "doctor", "--in-child", step}, *variables);
        _exit(stop(exit_failed, "cannot run weft again: " + log::describe(error)));
    }
    close(ends[1]);
    std::string output = read_to_end(sys::Descriptor{ends[0]});
    int status = -1;
    waitpid(child, &status, 0);
    if (status == 0) return {};
    if (WIFSIGNALED(status))
        output += WTERMSIG(status) == SIGALRM ? "timed out" : strsignal(WTERMSIG(status));
    return failure(output);
}

Finding check_loading(const Configuration& configuration) {
    const auto opened = run_in_child("open", configuration);
    if (opened)
        return {CheckStatus::ok,
                "libibverbs loads the provider and opens " + devices_of(configuration.settings).front().name};
    return {CheckStatus::failed, opened.error(),
            "weft's libraries must be complete, readable, and on a file system that is not mounted noexec."};
}

// Opening the port runs the transport's own checks, whose messages say what to do.
Finding check_dpdk_port(const Configuration& configuration) {
    const DpdkSettings& dpdk = configuration.settings.dpdk;
    const auto bound = run_in_child("bind", configuration);
    if (bound) return {CheckStatus::ok, fmt::format("{} comes up as {}", dpdk.device, dpdk.address)};
    return {CheckStatus::failed, bound.error()};
}

Finding check_dpdk_transfer(const Configuration& configuration) {
    const auto moved = run_in_child("transfer", configuration);
    if (moved)
        return {CheckStatus::ok,
                "a Write, a Read and a Send arrived intact at our own address, off the wire"};
    return {CheckStatus::failed, moved.error(), "`--set log=debug` shows more."};
}

Finding check_transfer(const Configuration& configuration) {
    Configuration on_wire = configuration;
    on_wire.variables["WEFT_TRANSPORT"] = "sockets";
    const auto moved = run_in_child("transfer", on_wire);
    if (moved) return {CheckStatus::ok, "a Write, a Read and a Send arrived intact over 127.0.0.1"};
    return {CheckStatus::failed, moved.error(),
            "Loopback must be up (`ip link set lo up`) and not filtered. `--set log=debug` shows more."};
}

Finding check_memory(const Configuration& configuration) {
    if (configuration.settings.transport == TransportKind::sockets)
        return {CheckStatus::ok, "not used, since transport is sockets"};
    if (const auto checked = transport::memory::check_kernel(); !checked)
        return {CheckStatus::note, "connections on this host take the wire, which is slower",
                checked.error()};
    if (transport::memory::loopback_is_captured()) {
        return {CheckStatus::note, "new connections take the wire while a capture is open on loopback",
                "`ss --packet --processes` shows who captures."};
    }
    if (const auto moved = run_in_child("transfer", configuration); !moved)
        return {CheckStatus::failed, moved.error(), "Set transport to sockets."};
    return {CheckStatus::ok, "the same arrived intact through shared memory"};
}

struct Check {
    std::string_view name;
    Finding (*run)(const Configuration&);
    std::optional<bool> on_dpdk;  // Without a value, the check is for every transport.
};

constexpr auto checks = std::to_array<Check>({
    {"rdma-core", check_rdma_core},
    {"io_uring", check_io_uring, false},
    {"loading", check_loading},
    {"transfer", check_transfer, false},
    {"memory", check_memory, false},
    {"DPDK port", check_dpdk_port, true},
    {"transfer", check_dpdk_transfer, true},
});

Result<void, std::string> run_child_step(std::string_view step) {
    if (step == "open") return open_device();
    const auto settings = settings_from(current_environment());
    if (!settings) return failure(settings.error());
    Address own = Address::parse("127.0.0.1").value();
    if (const auto subnet = Subnet::parse(settings->dpdk.address);
        subnet && settings->transport == TransportKind::dpdk) {
        own = subnet->address;
    }
    return step == "bind" ? bind_address(own) : transfer_over_loopback(own);
}

void print(std::string_view name, const Finding& finding) {
    constexpr std::array labels{"ok", "FAILED", "note"};
    std::string heading = fmt::format("{:<8}{}", labels.at(static_cast<std::size_t>(finding.status)), name);
    const std::string lines = finding.text + "\n" + finding.remedy;
    for (const std::string_view line : split(lines, "\n")) {
        fmt::print("{:<20}{}\n", std::exchange(heading, ""), log::printable(line));
    }
    std::fflush(stdout);
}

class DoctorCommand : public Subcommand {
public:
    Usage usage() override {
        Usage usage{.options = settings_.options()};
        usage.options.push_back({"--in-child", &child_step_});
        return usage;
    }

    int run() override {
        if (!child_step_.empty()) {
            const auto done = run_child_step(child_step_);
            return done ? 0 : stop(exit_failed, done.error());
        }
        const auto configuration = settings_.resolve(current_environment());
        if (!configuration) return stop(exit_bad_usage, configuration.error());
        for (const Check& check : checks) {
            if (check.on_dpdk && check.on_dpdk != (configuration->settings.transport == TransportKind::dpdk))
                continue;
            const Finding finding = check.run(*configuration);
            print(check.name, finding);
            if (finding.status == CheckStatus::failed) return exit_failed;
        }
        return 0;
    }

private:
    SettingOptions settings_;
    std::string child_step_;
};

const Registration<DoctorCommand> doctor_command{
    "doctor", "Check that weft works here, and say how to mend what fails."};

}  // namespace
}  // namespace weft::command
