#include "tools/cli/command/processes.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <system_error>
#include <utility>

#include "tools/cli/command/subcommand.hpp"

namespace weft::command {

long must(long result, const std::string& what) {
    if (result < 0) throw std::system_error{errno, std::generic_category(), what};
    return result;
}

sigset_t supervised_signals() {
    sigset_t signals{};
    sigemptyset(&signals);
    for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2})
        sigaddset(&signals, number);
    return signals;
}

int exit_status_of(int wait_status) {
    constexpr int signalled = 128;
    return WIFSIGNALED(wait_status) ? signalled + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

pid_t start_child(const std::function<int()>& body) {
    (void)std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, the child's status would be lost.
    // The pipe shows whether the parent has died too early, which getppid cannot in a new PID namespace.
    static const std::array<int, 2> none{-1, -1};
    static std::array<int, 2> lifeline = none;
    if (lifeline == none) must(pipe2(lifeline.data(), O_CLOEXEC), "cannot make a pipe");
    const auto child = static_cast<pid_t>(must(fork(), "cannot start a process"));
    if (child != 0) return child;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(lifeline[1]);
    if (pollfd parent{.fd = lifeline[0]}; poll(&parent, 1, 0) != 0) _exit(exit_failed);
    close(std::exchange(lifeline, none)[0]);
    sigset_t no_signals{};
    sigemptyset(&no_signals);
    pthread_sigmask(SIG_SETMASK, &no_signals, nullptr);
    try {
        _exit(body());
    } catch (const std::exception& error) {
        _exit(stop(exit_failed, error.what()));
    }
}

int run_in_child(const std::function<int()>& body) {
    const sigset_t signals = supervised_signals();
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    const pid_t child = start_child(body);
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        siginfo_t signal{};
        if (sigwaitinfo(&signals, &signal) > 0 && is_from_process(signal.si_code))
            kill(child, signal.si_signo);
    }
    return exit_status_of(status);
}

}  // namespace weft::command
