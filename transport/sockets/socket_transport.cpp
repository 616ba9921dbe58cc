#include "transport/sockets/socket_transport.hpp"

#include "core/settings/refusal.hpp"
#include "transport/sockets/neighbours.hpp"
#include "transport/sockets/shared_port.hpp"
#include "transport/sockets/socket_calls.hpp"
#include "transport/sockets/udp_port.hpp"

namespace weft::transport::sockets {

Result<> SocketTransport::open(Poller poller) {
    auto reader = poller == Poller::io_uring ? BatchReader::open() : nullptr;
    if (!reader) {
        return refuse(reader.error(), "poller is io_uring, which is not available here ({}): set it to epoll",
                      log::describe(reader.error()));
    }
    if (const auto opened = reactor_.open(std::move(*reader)); !opened)
        return refuse(opened.error(), "cannot open an epoll set: {}", log::describe(opened.error()));
    return {};
}

// Connecting a UDP socket looks up the route, and sends nothing.
Result<Address> SocketTransport::source_for(const Address& remote) {
    const auto socket = open_socket(remote, SOCK_DGRAM);
    if (!socket) return failure(socket.error());
    WEFT_TRY(connect_socket(socket->get(), remote));
    return local_address(socket->get()).map([](const Address& local) { return local.with_port(0); });
}

Result<bool> SocketTransport::find_neighbour(const Address& source, const Address& remote) {
    return resolve_next_hop(source.unmapped(), remote.unmapped());
}

Result<Handle<Port>> SocketTransport::bind(const Address& local, const StreamOptions& options) {
    return bind_tcp(reactor_, used_ports_, local, options);
}

Result<Handle<DatagramPort>> SocketTransport::bind_datagram(const Address& local, DatagramEvents& events) {
    return bind_udp(reactor_, local, events);
}

Result<Handle<RocePort>> SocketTransport::bind_roce(const RoceSettings& settings, RoceEvents& events) {
    return open_shared_port(reactor_, settings, reservation_, events);
}

Result<std::uint8_t> SocketTransport::reserve_roce_slot(const RoceSettings& settings) {
    if (reservation_.slot != 0) return reservation_.slot;
    return SlotReservation::make(settings).map([&](SlotReservation made) {
        reservation_ = std::move(made);
        return reservation_.slot;
    });
}

}  // namespace weft::transport::sockets
