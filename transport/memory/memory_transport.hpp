// `transport=auto`: the kernel's sockets, with shared memory beside them for peers on this host.
#pragma once

#include "transport/memory/memory_stream.hpp"
#include "transport/sockets/socket_transport.hpp"

namespace weft::transport::memory {

class MemoryTransport final : public sockets::SocketTransport {
public:
    explicit MemoryTransport(const Settings& settings)
        : hub_{.is_observed = !settings.trace.file.empty() || settings.fault.strike_messages()} {}

    Result<Handle<Port>> bind(const Address& local, const StreamOptions& options) override;
    Result<Handle<RocePort>> bind_roce(const RoceSettings& settings, RoceEvents& events) override;
    void adopt(Stream& stream) override;

private:
    bool is_available();

    StreamHub hub_;
    std::optional<bool> is_available_;
};

}  // namespace weft::transport::memory
