#include "core/base/random.hpp"

#include "core/base/log.hpp"
#include "core/base/system.hpp"

namespace weft::sys {

Result<> fill_random(MutableBytes bytes) {
    if (call(SYS_getrandom, bytes.data(), bytes.size(), 0)) return {};
    const auto device = open_with(SYS_openat, AT_FDCWD, "/dev/urandom", O_RDONLY | O_CLOEXEC);
    if (!device) return failure(device.error());
    const auto count = call(SYS_read, device->get(), bytes.data(), bytes.size());
    if (!count) return failure(count.error());
    if (*count != std::ssize(bytes)) return failure(std::errc::io_error);
    return {};
}

std::uint64_t random() {
    std::uint64_t value = 0;
    const auto drawn = fill_random(std::as_writable_bytes(std::span{&value, 1}));
    if (drawn) return value;
    log::warn(
        "a peer may be able to guess keys: getrandom fails, and so does /dev/urandom ({}); allow either",
        log::describe(drawn.error()));
    return static_cast<std::uint64_t>(Clock::now().time_since_epoch().count());
}

}  // namespace weft::sys
