#include "roce/cm_message.hpp"

#include <algorithm>

namespace weft::roce::cm {
namespace {

// Base version 1, the CM's class (7), class version 2, and the method Send (3).
constexpr std::uint32_t mad_signature = 0x0107'0203;
constexpr std::size_t transaction_offset = 8;
constexpr std::size_t type_offset = 16;
constexpr std::size_t mad_header_size = 24;
constexpr std::size_t local_gid_offset = 56;  // These offsets are within a request's body.
constexpr std::size_t remote_gid_offset = 72;

// `width` bits of a message's body, starting `bit` bits below the top of byte number `byte`.
struct Field {
    std::uint32_t Message::* member;
    std::size_t byte;
    std::size_t width;
    std::size_t bit = 0;

    [[nodiscard]] std::size_t shift() const { return 32 - bit - width; }
    [[nodiscard]] std::uint32_t mask() const { return ~0U >> (32 - width); }
};

struct Format {
    std::span<const Field> fields;
    std::size_t private_offset;                 // Private data fills the rest of the datagram.
    std::optional<std::size_t> service_offset;  // These two have 64 bits.
    std::optional<std::size_t> guid_offset;
};

using M = Message;
constexpr Field local_id{&M::local_id, 0, 32};
constexpr Field remote_id{&M::remote_id, 4, 32};

constexpr auto request_fields = std::to_array<Field>({
    local_id,
    {&M::qkey, 28, 32},
    {&M::qp_number, 32, 24},
    {&M::responder_resources, 35, 8},
    {&M::initiator_depth, 39, 8},
    {&M::remote_response_timeout, 43, 5},
    {&M::transport_type, 43, 2, 5},
    {&M::flow_control, 43, 1, 7},
    {&M::first_psn, 44, 24},
    {&M::local_response_timeout, 47, 5},
    {&M::retry_count, 47, 3, 5},
    {&M::pkey, 48, 16},
    {&M::path_mtu, 50, 4},
    {&M::rnr_retry_count, 50, 3, 5},
    {&M::max_cm_retries, 51, 4},
    {&M::srq, 51, 1, 4},
    {&M::local_lid, 52, 16},
    {&M::remote_lid, 54, 16},
    {&M::traffic_class, 92, 8},
    {&M::hop_limit, 93, 8},
    {&M::ack_timeout, 95, 5},
});
constexpr auto reply_fields = std::to_array<Field>({
    local_id,
    remote_id,
    {&M::qkey, 8, 32},
    {&M::qp_number, 12, 24},
    {&M::first_psn, 20, 24},
    {&M::responder_resources, 24, 8},
    {&M::initiator_depth, 25, 8},
    {&M::ack_delay, 26, 5},
    {&M::flow_control, 26, 1, 7},
    {&M::rnr_retry_count, 27, 3},
    {&M::srq, 27, 1, 3},
});
constexpr auto wait_fields =
    std::to_array<Field>({local_id, remote_id, {&M::subject, 8, 2}, {&M::service_timeout, 9, 5}});
constexpr auto reject_fields = std::to_array<Field>(
    {local_id, remote_id, {&M::subject, 8, 2}, {&M::info_length, 9, 7}, {&M::reason, 10, 16}});
constexpr auto id_fields = std::to_array<Field>({local_id, remote_id});
constexpr auto disconnect_fields = std::to_array<Field>({local_id, remote_id, {&M::qp_number, 8, 24}});
constexpr auto lookup_fields = std::to_array<Field>({local_id, {&M::pkey, 4, 16}});
constexpr auto lookup_reply_fields = std::to_array<Field>(
    {{&M::remote_id, 0, 32}, {&M::reason, 4, 8}, {&M::qp_number, 8, 24}, {&M::qkey, 20, 32}});

// The formats are indexed by type, from `Type::request` on. A reject for a timeout carries the sender's GUID.
constexpr auto formats = std::to_array<Format>({
    {.fields = request_fields, .private_offset = 140, .service_offset = 8, .guid_offset = 16},
    {.fields = wait_fields, .private_offset = 10},
    {.fields = reject_fields, .private_offset = 84, .guid_offset = 12},
    {.fields = reply_fields, .private_offset = 36, .guid_offset = 28},
    {.fields = id_fields, .private_offset = 8},
    {.fields = disconnect_fields, .private_offset = 12},
    {.fields = id_fields, .private_offset = 8},
    {.fields = lookup_fields, .private_offset = 16, .service_offset = 8},
    {.fields = lookup_reply_fields, .private_offset = 96, .service_offset = 12},
});

const Format& format_of(Type type) {
    return formats.at(static_cast<std::size_t>(type) - static_cast<std::size_t>(Type::request));
}

Address load_gid(ByteView bytes, std::size_t offset) {
    Address gid{.family = Address::Family::ipv6};
    copy_bytes(gid.ip, bytes.subspan(offset, gid.ip.size()));
    return gid.unmapped();
}

}  // namespace

std::size_t Message::private_size(Type type) {
    return sizeof(Mad) - mad_header_size - format_of(type).private_offset;
}

std::optional<std::pair<std::size_t, std::size_t>> Message::bits_of(std::uint32_t Message::* member) const {
    for (const Field& field : format_of(type).fields) {
        if (field.member == member)
            return std::pair{8 * (mad_header_size + field.byte) + field.bit, field.width};
    }
    return std::nullopt;
}

std::optional<std::size_t> Message::service_offset() const {
    const auto offset = format_of(type).service_offset;
    return offset ? std::optional{mad_header_size + *offset} : std::nullopt;
}

std::optional<Message> Message::parse(ByteView mad) {
    if (mad.size() != sizeof(Mad) || load_be<std::uint32_t>(mad, 0) != mad_signature) return std::nullopt;
    Message message{.type = static_cast<Type>(load_be<std::uint16_t>(mad, type_offset)),
                    .transaction = load_be<std::uint64_t>(mad, transaction_offset)};
    if (message.type < Type::request || message.type > Type::lookup_reply) return std::nullopt;

    const ByteView body = mad.subspan(mad_header_size);
    const Format& format = format_of(message.type);
    for (const Field& field : format.fields) {
        message.*field.member = load_be<std::uint32_t>(body, field.byte) >> field.shift() & field.mask();
    }
    if (format.service_offset) message.service_id = load_be<std::uint64_t>(body, *format.service_offset);
    if (format.guid_offset) message.guid = load_be<std::uint64_t>(body, *format.guid_offset);
    if (message.type == Type::request) {
        message.local_gid = load_gid(body, local_gid_offset);
        message.remote_gid = load_gid(body, remote_gid_offset);
    }
    copy_bytes(message.private_storage, body.subspan(format.private_offset));
    return message;
}

Mad Message::emit() const {
    Mad mad{};
    store_be(mad, 0, mad_signature);
    store_be(mad, transaction_offset, transaction);
    store_be(mad, type_offset, static_cast<std::uint16_t>(type));

    const MutableBytes body = std::span{mad}.subspan(mad_header_size);
    const Format& format = format_of(type);
    for (const Field& field : format.fields) {
        const std::uint32_t bits = (this->*field.member & field.mask()) << field.shift();
        store_be(body, field.byte, load_be<std::uint32_t>(body, field.byte) | bits);
    }
    if (format.service_offset) store_be(body, *format.service_offset, service_id);
    if (format.guid_offset) store_be(body, *format.guid_offset, guid);
    if (type == Type::request) {
        copy_bytes(body.subspan(local_gid_offset), local_gid.mapped().ip);
        copy_bytes(body.subspan(remote_gid_offset), remote_gid.mapped().ip);
    }
    copy_bytes(body.subspan(format.private_offset), private_data());
    return mad;
}

// A version byte, the IP version, the source port, and 16 bytes for each address. IPv4 takes the last four.
std::optional<IpHeader> IpHeader::parse(ByteView private_data) {
    const auto ip_version = load_be<std::uint8_t>(private_data, 1) >> 4;
    if (private_data[0] != std::byte{0} || (ip_version != 4 && ip_version != 6)) return std::nullopt;
    const auto load = [&](std::size_t offset) {
        Address address{.family = ip_version == 4 ? Address::Family::ipv4 : Address::Family::ipv6};
        copy_bytes(address.ip, private_data.subspan(offset, 16).last(ip_version == 4 ? 4 : 16));
        return address;
    };
    return IpHeader{load(4).with_port(load_be<std::uint16_t>(private_data, 2)), load(20)};
}

void IpHeader::emit(MutableBytes private_data) const {
    const bool ipv4 = source.family == Address::Family::ipv4;
    const std::size_t length = ipv4 ? 4 : 16;
    std::ranges::fill(private_data.first(size), std::byte{0});
    store_be<std::uint8_t>(private_data, 1, ipv4 ? 0x40 : 0x60);
    store_be(private_data, 2, source.port);
    copy_bytes(private_data.subspan(4, 16).last(length), std::span{source.ip}.first(length));
    copy_bytes(private_data.subspan(20, 16).last(length), std::span{destination.ip}.first(length));
}

}  // namespace weft::roce::cm
