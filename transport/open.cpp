#include "transport/open.hpp"

#include <dlfcn.h>

#include "transport/load_dpdk.hpp"
#include "transport/memory/memory_transport.hpp"

namespace weft::transport {
namespace {

std::filesystem::path own_directory() {
    Dl_info library{};
    if (dladdr(reinterpret_cast<void*>(&own_directory), &library) == 0) return "/";
    std::error_code error;
    return std::filesystem::weakly_canonical(library.dli_fname, error).parent_path();
}

}  // namespace

Traits traits_of(const Settings& settings) {
    if (settings.transport != TransportKind::dpdk) return {};
    // A poll of a DPDK port makes no system call, so it takes many more of them to outlast a round trip.
    return {.has_multicast = false,
            .is_divisible = false,
            .closes_on_signals = settings.dpdk.catch_signals,
            .polls_between_yields = 4096};
}

Result<std::unique_ptr<Transport>> open(const Settings& settings) {
    if (settings.transport != TransportKind::dpdk) {
        std::unique_ptr<sockets::SocketTransport> transport =
            settings.transport == TransportKind::sockets
                ? std::make_unique<sockets::SocketTransport>()
                : std::make_unique<memory::MemoryTransport>(settings);
        WEFT_TRY(transport->open(settings.poller));
        return transport;
    }
    auto opened = open_dpdk(settings, own_directory());
    if (opened) return std::move(*opened);
    log::error("{}", opened.error());
    return failure(std::errc::no_such_device);
}

}  // namespace weft::transport
