#include "transport/memory/memory_transport.hpp"

#include "transport/memory/conditions.hpp"
#include "transport/memory/packet_port.hpp"
#include "transport/memory/stream_port.hpp"

namespace weft::transport::memory {

bool MemoryTransport::is_available() {
    if (!is_available_) {
        const auto checked = check_kernel();
        if (!checked) log::info("all connections take the wire: {}", checked.error());
        is_available_ = checked.has_value();
    }
    return *is_available_;
}

Result<Handle<Port>> MemoryTransport::bind(const Address& local, const StreamOptions& options) {
    if (!is_available()) return SocketTransport::bind(local, options);
    return bind_stream_port(*this, reactor(), hub_, local, options);
}

Result<Handle<RocePort>> MemoryTransport::bind_roce(const RoceSettings& settings, RoceEvents& events) {
    if (!is_available()) return SocketTransport::bind_roce(settings, events);
    return open_packet_port(reactor(), settings, reservation(), events, hub_.is_observed);
}

void MemoryTransport::adopt(Stream& stream) {
    SocketTransport::adopt(stream);
    if (auto* in_memory = dynamic_cast<MemoryStream*>(&stream)) in_memory->move_to(hub_);
}

}  // namespace weft::transport::memory
