// Overrides calls by which DPDK's drivers would disturb the application's process. The linker sends those
// calls here (--wrap).
#include <linux/if_packet.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <ctime>

extern "C" {

// af_packet numbers its fanout group by process ID XOR interface index, so two processes that start together
// at the two ends of a veth pair can choose the same. The kernel can choose one that is free.
int __wrap_setsockopt(int socket, int level, int name, const void* value, socklen_t size) {
    std::uint32_t fanout = 0;
    if (level == SOL_PACKET && name == PACKET_FANOUT && size == sizeof fanout) {
        fanout = (*static_cast<const std::uint32_t*>(value) >> 16 | PACKET_FANOUT_FLAG_UNIQUEID) << 16;
        value = &fanout;
    }
    return static_cast<int>(::syscall(SYS_setsockopt, socket, level, name, value, size));
}

// A burst is made under the engine's lock. af_packet would wait in one for room, without limit, and af_xdp a
// second for input.
int __wrap_poll(pollfd* watched, nfds_t count, int /*milliseconds*/) {
    timespec no_time{};
    return static_cast<int>(::syscall(SYS_ppoll, watched, count, &no_time, nullptr, 0));
}

int __real_sigaction(int number, const struct sigaction* action, struct sigaction* old);

// tap has the kernel send a real-time signal for each packet, and reads only after one. That interrupts the
// application's calls, and all input stops if it blocks signals. With none free, tap reads at every poll.
int __wrap_sigaction(int number, const struct sigaction* action, struct sigaction* old) {
    const int result = __real_sigaction(number, action, old);
    if (number >= SIGRTMIN && action == nullptr && old != nullptr) old->sa_handler = SIG_IGN;
    return result;
}
}
