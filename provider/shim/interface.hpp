// The function tables through which the preloaded shim, the provider and the host module call each other.
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <cstdint>

namespace weft::shim {

// The descriptors that the shim knows. It passes every other one straight on to libc.
enum class Claim : std::uint8_t {
    none,
    verbs_device,   // /dev/infiniband/uverbsN: commands are written to it.
    cm_channel,     // /dev/infiniband/rdma_cm: the same, and it is readable while an event waits.
    event_channel,  // Completion and asynchronous events are read from it.
    netlink,        // A NETLINK_RDMA socket: the host module answers what is sent on it.
    own,            // The engine owns it, and the application can neither close nor replace it.
};

// Each returns what the system call would, and sets errno.
struct Provider {
    int (*open_cm_channel)(int flags);
    ssize_t (*write_verbs_command)(const void* command, size_t size);
    int (*verbs_ioctl)(int fd, void* command);
    ssize_t (*write_cm_command)(int fd, const void* command, size_t size);
    ssize_t (*read_event)(int fd, void* record, size_t size);
    void (*closing)(int fd);
    bool (*copied)(int channel, int copy);
    // The first is called before _exit, exec or daemon, and the second if that call returns.
    void (*leaving)();
    void (*staying)();
    // A forked child is about to poll an rdma_cm channel.
    void (*watching)(int fd);
};

struct Shim {
    // Returns false if the descriptor's number is too high.
    bool (*claim)(int fd, Claim claim);
    // This is libc's own read: it blocks, restarts and is cancelled as the application expects.
    ssize_t (*read)(int fd, void* buffer, size_t size);
    const char* saved_environment;  // See `current_or_saved_environment`.
};

// libweft-host.so stands in for the kernel's sysfs and netlink.
struct Host {
    // Brings a place in the generated tree up to date, and gives its real path.
    bool (*locate)(const char* within_tree, char* path, size_t size);
    bool (*has_node)(const char* name);
    ssize_t (*send_request)(int fd, const iovec* pieces, size_t count);
    // The program has read from the socket, so more replies may fit.
    void (*refill)(int fd);
    void (*forget)(int fd);
};

using OpenHost = const Host*(const char* saved_environment);
inline constexpr const char* open_host_symbol = "weft_host_open_1";

using Attach = const Shim*(const Provider* provider);
inline constexpr const char* attach_symbol = "weft_shim_attach_1";

}  // namespace weft::shim
