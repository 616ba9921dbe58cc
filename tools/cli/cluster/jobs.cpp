#include "tools/cli/cluster/jobs.hpp"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <list>

#include "core/base/system.hpp"
#include "tools/cli/command/launch.hpp"
#include "tools/cli/command/processes.hpp"

namespace weft::command::cluster {
namespace {

constexpr std::chrono::seconds grace{5};
constexpr std::size_t longest_line = 1 << 16;

class Output : NonMovable {
public:
    Output(std::string prefix, std::FILE* to) : prefix_(std::move(prefix)), to_(to) {
        std::array<int, 2> ends{};
        must(pipe2(ends.data(), O_CLOEXEC), "cannot make a pipe");
        reader_ = sys::Descriptor{ends[0]};
        writer = sys::Descriptor{ends[1]};
        (void)sys::call(SYS_fcntl, reader_.get(), F_SETFL, O_NONBLOCK);
    }

    [[nodiscard]] int fd() const { return reader_.get(); }

    // Takes as much as a pipe holds. Whatever ends the output also ends its last line.
    void pass_on(bool is_last) {
        std::array<char, longest_line> bytes{};
        const ssize_t size = read(fd(), bytes.data(), bytes.size());
        if (size == 0) reader_.close();
        pending_.append(bytes.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0)));
        if (!pending_.empty() && !pending_.ends_with('\n') && (is_last || size == 0)) pending_ += '\n';
        std::string lines;
        std::size_t start = 0;
        for (std::size_t end = 0; (end = pending_.find('\n', start)) != std::string::npos; start = end + 1)
            lines.append(prefix_).append(pending_, start, end + 1 - start);
        pending_.erase(0, start);
        if (pending_.size() > longest_line) lines += prefix_ + std::exchange(pending_, {}) + '\n';
        if (std::fwrite(lines.data(), 1, lines.size(), to_) != lines.size() || std::fflush(to_) != 0)
            must(-1, "cannot write the output");
    }

    sys::Descriptor writer;

private:
    std::string prefix_;
    std::FILE* to_;
    sys::Descriptor reader_;
    std::string pending_;
};

class Jobs {
public:
    Jobs() {
        const sigset_t signals = supervised_signals();
        pthread_sigmask(SIG_BLOCK, &signals, nullptr);
        signals_ = sys::Descriptor{
            static_cast<int>(must(signalfd(-1, &signals, SFD_CLOEXEC), "cannot take signals"))};
    }

    void start(const Node& node, const std::vector<std::string>& command) {
        const std::string name = node_name(node.rank);
        Output& out = outputs_.emplace_back(name + ": ", stdout);
        Output& errors = outputs_.emplace_back(name + ": ", stderr);
        const pid_t job = start_child([&] {
            dup2(out.writer.get(), STDOUT_FILENO);
            dup2(errors.writer.get(), STDERR_FILENO);
            if (node.rank != 0) dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
            return node.visit([&] { return become(command, {}); });
        });
        running_[job] = name;
        out.writer.close();
        errors.writer.close();
    }

    int finish() {
        while (!running_.empty() && Clock::now() < deadline_) wait();
        for (Output& output : outputs_) output.pass_on(true);
        if (!running_.empty())
            log::error("{}, so the cluster has ended what still ran {} s later", cause_, grace.count());
        return status_;
    }

private:
    void wait() {
        std::vector<pollfd> watched;
        for (const Output& output : outputs_) watched.push_back({output.fd(), POLLIN});
        watched.push_back({signals_.get(), POLLIN});
        const timespec left = sys::to_timespec(std::max(deadline_ - Clock::now(), Duration{}));
        ppoll(watched.data(), watched.size(), deadline_ != never ? &left : nullptr, nullptr);
        auto result = watched.begin();
        for (Output& output : outputs_) {
            if (result++->revents != 0) output.pass_on(false);
        }
        if (result->revents != 0) take_signal();
    }

    void take_signal() {
        signalfd_siginfo signal{};
        must(read(signals_.get(), &signal, sizeof signal), "cannot take a signal");
        const auto number = static_cast<int>(signal.ssi_signo);
        if (is_from_process(signal.ssi_code)) {
            for (const auto& [job, name] : running_) kill(job, number);
        }
        if (number != SIGCHLD && number != SIGUSR1 && number != SIGUSR2)
            fail(exit_status_of(number), "it was interrupted");
        // Orphans end up here too.
        int status = 0;
        for (pid_t child = 0; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
            const auto job = running_.extract(child);
            if (job && status != 0)
                fail(exit_status_of(status),
                     fmt::format("{} failed with status {}", job.mapped(), exit_status_of(status)));
        }
    }

    void fail(int status, std::string cause) {
        if (status_ != 0) return;
        status_ = status;
        cause_ = std::move(cause);
        deadline_ = Clock::now() + grace;
    }

    sys::Descriptor signals_;
    std::list<Output> outputs_;
    std::map<pid_t, std::string> running_;
    int status_ = 0;
    std::string cause_;
    Instant deadline_ = never;
};

}  // namespace

int run_jobs(std::span<const Node> nodes, const std::vector<std::string>& command) {
    Jobs jobs;
    for (const Node& node : nodes) jobs.start(node, command);
    return jobs.finish();
}

}  // namespace weft::command::cluster
