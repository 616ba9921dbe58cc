// The entry point of libweft-host.so, which the shim loads into a process that looks at the devices.
#include <linux/netlink.h>
#include <sys/socket.h>

#include <mutex>

#include "core/base/system.hpp"
#include "core/base/thread.hpp"
#include "provider/host/nldev.hpp"
#include "provider/host/sysfs_tree.hpp"
#include "provider/shim/interface.hpp"

namespace weft::host {
namespace {

struct Module {
    DeviceList list;
    std::map<int, Replies> sockets;
    std::mutex mutex;
};

Module* module = nullptr;  // It is never destroyed, since other threads may use it while the process exits.

template <typename Work>
bool serve(Work work) try {
    const NoCancellation no_cancellation;
    const std::scoped_lock lock{module->mutex};
    return work();
} catch (const std::bad_alloc&) {
    errno = ENOMEM;
    return false;
}

bool locate(const char* within_tree, char* path, std::size_t size) {
    return serve([&] {
        const auto root = update_sysfs_tree(module->list, within_tree);
        return root &&
               std::snprintf(path, size, "%s/%s", root->c_str(), within_tree) < static_cast<int>(size);
    });
}

// The list of devices never changes, so this needs no lock.
bool has_node(const char* name) {
    return std::ranges::count(module->list.devices(), name, &ListedDevice::node_name) != 0;
}

// A NETLINK_USERSOCK socket takes all the calls and options that a library makes. Being connected to itself,
// it carries our replies, and no other process's.
Result<std::uint32_t> connect_to_itself(int fd) {
    sockaddr_nl own{.nl_family = AF_NETLINK};
    socklen_t size = sizeof own;
    (void)sys::call(SYS_bind, fd, &own, size);  // This fails if the program has bound it.
    WEFT_TRY(sys::call(SYS_getsockname, fd, &own, &size));
    own.nl_groups = 0;
    return sys::call(SYS_connect, fd, &own, size).map([&](long) { return own.nl_pid; });
}

void deliver(int fd, Replies& replies) {
    for (auto& waiting = replies.datagrams; !waiting.empty(); waiting.pop_front()) {
        if (!sys::call(SYS_sendto, fd, waiting.front().data(), waiting.front().size(), MSG_DONTWAIT, nullptr,
                       0))
            return;
    }
}

ssize_t send_request(int fd, const iovec* pieces, std::size_t count) {
    std::vector<std::byte> bytes;
    const bool answered = serve([&] {
        const auto port = connect_to_itself(fd);
        if (!port) return errno = static_cast<int>(port.error()), false;
        for (const iovec& piece : std::span{pieces, count}) {
            const auto* start = static_cast<const std::byte*>(piece.iov_base);
            bytes.insert(bytes.end(), start, start + piece.iov_len);
        }
        Replies& replies = module->sockets.try_emplace(fd, *port).first->second;
        answer_nldev(module->list, bytes, replies);
        deliver(fd, replies);
        return true;
    });
    return answered ? std::ssize(bytes) : -1;
}

void refill(int fd) {
    serve([&] {
        if (const auto found = module->sockets.find(fd); found != module->sockets.end())
            deliver(fd, found->second);
        return true;
    });
}

void forget(int fd) {
    serve([&] { return module->sockets.erase(fd) != 0; });
}

}  // namespace

// `weft run` and the provider report bad settings.
extern "C" [[gnu::visibility("default")]] const shim::Host* weft_host_open_1(
    const char* saved_environment) try {
    static constexpr shim::Host host{locate, has_node, send_request, refill, forget};
    static std::once_flag once;
    std::call_once(once, [&] {
        const Environment environment = current_or_saved_environment(saved_environment);
        const auto settings = settings_from(environment);
        if (!settings) return;
        module = new Module{{*settings, environment}};
        const auto unlock = [] { module->mutex.unlock(); };
        pthread_atfork([] { module->mutex.lock(); }, unlock, unlock);
    });
    return module != nullptr ? &host : nullptr;
} catch (const std::bad_alloc&) {
    return nullptr;
}

}  // namespace weft::host
