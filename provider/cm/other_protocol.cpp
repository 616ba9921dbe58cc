#include "provider/cm/other_protocol.hpp"

#include "transport/sockets/unix_calls.hpp"

namespace weft::provider::cm {
namespace {

Result<sys::Descriptor> take_announcement(ProtocolKind protocol, std::uint16_t port) {
    auto socket = transport::sockets::open_unix_socket();
    if (socket)
        WEFT_TRY(transport::sockets::bind_name(socket->get(),
                                               fmt::format("weft-rdma_cm-{}-{}", name_of(protocol), port)));
    return socket;
}

bool is_announced(ProtocolKind protocol, std::uint16_t port) {
    const auto taken = take_announcement(protocol, port);
    return !taken && taken.error() == std::errc::address_in_use;
}

}  // namespace

sys::Descriptor announce_listener(ProtocolKind protocol, std::uint16_t port) {
    return take_announcement(protocol, port).value_or(sys::Descriptor{});
}

void check_for_other_protocol(ProtocolKind own, const Address& remote) {
    static bool has_warned = false;
    const ProtocolKind other = own == ProtocolKind::roce ? ProtocolKind::iwarp : ProtocolKind::roce;
    if (has_warned || !Device::get().adapters().network().has(remote) || !is_announced(other, remote.port) ||
        is_announced(own, remote.port))
        return;
    has_warned = true;
    log::warn(
        "the server at {} listens with {}, but this program connects with {}: give both the same --protocol",
        remote.to_string(), name_of(other), name_of(own));
}

}  // namespace weft::provider::cm
