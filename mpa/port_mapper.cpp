#include "mpa/port_mapper.hpp"

namespace weft::mpa {
namespace {

constexpr std::size_t request_size = 64;
constexpr std::size_t answer_size = 48;

// The first byte holds 2 bits of version (0), 2 of type and 4 of IP version.
constexpr unsigned version_shift = 6;
constexpr unsigned type_shift = 4;
constexpr unsigned ip_version_mask = 0x0f;
constexpr std::size_t handle_at = 8;

struct AddressFields {
    std::size_t port_at;
    std::size_t ip_at;
};
constexpr AddressFields mapped_initiator_fields{2, 48};
constexpr AddressFields listener_fields{4, 32};
constexpr AddressFields initiator_fields{6, 16};

Address load_address(ByteView bytes, AddressFields fields, Address::Family family) {
    Address address{.family = family, .port = load_be<std::uint16_t>(bytes, fields.port_at)};
    // iwpmd leaves stale bytes behind an IPv4 address.
    copy_bytes(address.ip, bytes.subspan(fields.ip_at, family == Address::Family::ipv4 ? 4 : 16));
    return address;
}

void store_address(MutableBytes bytes, AddressFields fields, const Address& address) {
    store_be(bytes, fields.port_at, address.port);
    copy_bytes(bytes.subspan(fields.ip_at), address.ip);
}

}  // namespace

std::optional<MapperMessage> MapperMessage::parse(ByteView datagram) {
    // As in iwpmd, either size will do for any type.
    if (datagram.size() != request_size && datagram.size() != answer_size) return std::nullopt;
    const unsigned first = load_be<std::uint8_t>(datagram, 0);
    const unsigned ip_version = first & ip_version_mask;
    if (first >> version_shift != 0 || (ip_version != 4 && ip_version != 6)) return std::nullopt;

    const auto family = ip_version == 4 ? Address::Family::ipv4 : Address::Family::ipv6;
    MapperMessage message{.type = static_cast<Type>(first >> type_shift),
                          .handle = load_be<std::uint64_t>(datagram, handle_at),
                          .initiator = load_address(datagram, initiator_fields, family),
                          .listener = load_address(datagram, listener_fields, family)};
    if (message.type == Type::request && datagram.size() == request_size) {
        message.mapped_initiator = load_address(datagram, mapped_initiator_fields, family);
    }
    return message;
}

std::vector<std::byte> MapperMessage::emit() const {
    std::vector<std::byte> bytes(type == Type::request ? request_size : answer_size);
    const unsigned ip_version = listener.family == Address::Family::ipv4 ? 4 : 6;
    store_be(bytes, 0, static_cast<std::uint8_t>(static_cast<unsigned>(type) << type_shift | ip_version));
    store_be(bytes, handle_at, handle);
    store_address(bytes, initiator_fields, initiator);
    store_address(bytes, listener_fields, listener);
    if (type == Type::request) store_address(bytes, mapped_initiator_fields, mapped_initiator);
    return bytes;
}

MapperMessage answer_to(const MapperMessage& request, bool listening) {
    return {.type = listening ? MapperMessage::Type::accept : MapperMessage::Type::reject,
            .handle = request.handle,
            .initiator = request.initiator,
            .listener = request.listener};
}

MapperQuery::MapperQuery(const Address& initiator, const Address& listener, std::uint64_t handle)
    : request_{.handle = handle,
               .initiator = initiator.unmapped(),
               .listener = listener.unmapped(),
               .mapped_initiator = initiator.unmapped()},
      listener_(listener) {}

std::optional<MapperMessage> MapperQuery::on_time(Instant now) {
    if (done_ || now < deadline_) return std::nullopt;
    done_ = attempts_left_-- == 0;
    deadline_ = now + attempt_timeout;
    return done_ ? std::nullopt : std::optional{request_};
}

std::optional<MapperMessage> MapperQuery::on_datagram(const Address& from, ByteView datagram) {
    // A host with several addresses may answer from another one, so the handle is what vouches for an answer.
    auto answer = MapperMessage::parse(datagram);
    if (done_ || from.port != port_mapper_port || !answer || answer->handle != request_.handle) {
        return std::nullopt;
    }
    if (answer->type == MapperMessage::Type::reject) done_ = true;
    if (answer->type != MapperMessage::Type::accept || answer->listener.port == 0) return std::nullopt;

    // Only the port is taken: a mapper cannot send us to another host.
    listener_.port = answer->listener.port;
    done_ = true;
    answer->type = MapperMessage::Type::ack;
    return answer;
}

}  // namespace weft::mpa
