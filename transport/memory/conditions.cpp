#include "transport/memory/conditions.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/base/log.hpp"
#include "core/base/random.hpp"
#include "core/settings/spelling.hpp"
#include "transport/memory/ring_memory.hpp"
#include "transport/sockets/unix_calls.hpp"

namespace weft::transport::memory {

Result<void, std::string> check_kernel() {
    const auto ring = RingMemory::make_file(RingMemory::largest).and_then(RingMemory::map);
    if (!ring) {
        return failure(fmt::format("cannot make a ring of {} KiB: {}; {}", RingMemory::largest / 1024,
                                   log::describe(ring.error()),
                                   ring.error() == std::errc::file_too_large
                                       ? "raise `ulimit -f`"
                                       : "the sandbox must allow memfd_create and shared mappings"));
    }
    if (const auto socket = sockets::listen_at(fmt::format("weft-check-{:016x}", sys::random())); !socket) {
        return failure(
            fmt::format("cannot listen on a Unix socket: {}; the sandbox must allow abstract names",
                        log::describe(socket.error())));
    }
    return {};
}

// The columns are: sk, RefCnt, Type, Proto, Iface, R, Rmem, User, Inode. Loopback is always interface 1.
bool lists_loopback_capture(std::string_view table) {
    return std::ranges::any_of(split(table, "\n"), [](std::string_view line) {
        const auto columns = split(line, " ");
        if (columns.size() < 5) return false;
        const std::string_view protocol = columns[3];
        return (protocol == "0003" || protocol == "0800" || protocol == "86dd") &&
               (columns[4] == "0" || columns[4] == "1");
    });
}

bool loopback_is_captured() {
    const auto opened = sys::call_up_to_hard_limit(SYS_openat, AT_FDCWD, "/proc/thread-self/net/packet",
                                                   O_RDONLY | O_CLOEXEC);
    if (!opened) return false;
    const sys::Descriptor file{static_cast<int>(*opened)};
    std::string table;
    std::array<char, 1024> chunk;
    for (long size = 0; (size = sys::call(SYS_read, file.get(), chunk.data(), chunk.size()).value_or(0)) > 0;)
        table.append(chunk.data(), static_cast<std::size_t>(size));
    return lists_loopback_capture(table);
}

}  // namespace weft::transport::memory
