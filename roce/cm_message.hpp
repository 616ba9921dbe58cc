// The messages of InfiniBand's connection manager (CM): management datagrams of 256 bytes, sent to QP 1.
#pragma once

#include <optional>

#include "core/network/address.hpp"

namespace weft::roce::cm {

inline constexpr std::uint32_t management_qkey = 0x8001'0000;
using Mad = std::array<std::byte, 256>;

// The datagram's attribute ID.
enum class Type : std::uint16_t {
    request = 0x10,
    wait = 0x11,  // "Message receipt acknowledgement": the answer will take a while.
    reject = 0x12,
    reply = 0x13,
    ready = 0x14,
    disconnect_request = 0x15,
    disconnect_reply = 0x16,
    lookup_request = 0x17,  // Service ID resolution (SIDR): which UD QP serves a port?
    lookup_reply = 0x18,
};

// Why a connection is rejected. librdmacm shows the number as the event's status.
enum class Reason : std::uint16_t {
    no_resources = 3,
    timeout = 4,
    unsupported = 5,
    invalid_communication_id = 6,
    invalid_service_id = 8,
    invalid_transport_type = 9,
    stale_connection = 10,
    invalid_gid = 12,
    invalid_mtu = 26,
    consumer = 28,
    vendor_option_not_supported = 35,
};

enum class LookupStatus : std::uint8_t { success = 0, unsupported = 1, rejected = 2 };
// Which message a `wait` or a `reject` is about.
enum class Subject : std::uint8_t { request = 0, reply = 1, other = 2 };

// One structure serves all CM messages, since they share most fields. "Local" is the sender's side.
struct Message {
    Type type = Type::request;
    std::uint64_t transaction = 0;
    std::uint32_t local_id = 0;   // A lookup's request ID is the local one in the request,
    std::uint32_t remote_id = 0;  // and the remote one in the reply.

    std::uint64_t service_id = 0;
    std::uint64_t guid = 0;
    std::uint32_t qp_number = 0;
    std::uint32_t qkey = 0;
    std::uint32_t pkey = 0;
    std::uint32_t first_psn = 0;
    std::uint32_t responder_resources = 0;
    std::uint32_t initiator_depth = 0;
    std::uint32_t transport_type = 0;  // 0 is RC and 1 is UC.
    std::uint32_t flow_control = 0;
    std::uint32_t retry_count = 0;
    std::uint32_t rnr_retry_count = 0;  // The receiver's QP is to use this count.
    std::uint32_t srq = 0;
    std::uint32_t path_mtu = 0;
    std::uint32_t remote_response_timeout = 0;
    std::uint32_t local_response_timeout = 0;
    std::uint32_t max_cm_retries = 0;
    std::uint32_t local_lid = 0;
    std::uint32_t remote_lid = 0;
    std::uint32_t traffic_class = 0;
    std::uint32_t hop_limit = 0;
    std::uint32_t ack_timeout = 0;
    std::uint32_t ack_delay = 0;
    std::uint32_t subject = 0;
    std::uint32_t service_timeout = 0;
    std::uint32_t reason = 0;  // A `Reason`, or a `LookupStatus`.
    std::uint32_t info_length = 0;
    Address local_gid;
    Address remote_gid;

    std::array<std::byte, 224> private_storage{};
    // The size of private data is fixed by the type: the wire does not say how much of it was meant.
    [[nodiscard]] ByteView private_data() const {
        return std::span{private_storage}.first(private_size(type));
    }
    static std::size_t private_size(Type type);

    // Where a field lies in the datagram, if this type has it: its first bit, and how many it has.
    [[nodiscard]] std::optional<std::pair<std::size_t, std::size_t>> bits_of(
        std::uint32_t Message::* member) const;
    [[nodiscard]] std::optional<std::size_t> service_offset() const;

    static std::optional<Message> parse(ByteView mad);
    [[nodiscard]] Mad emit() const;
};

// How rdma_cm puts IP on top: a port space and a port make the service ID, and the addresses open the
// private data of a request or a lookup.
struct IpHeader {
    static constexpr std::size_t size = 36;

    Address source;  // Only the source has a port.
    Address destination;

    static std::optional<IpHeader> parse(ByteView private_data);
    void emit(MutableBytes private_data) const;
};

constexpr std::uint64_t service_id(std::uint16_t port_space, std::uint16_t port) {
    return std::uint64_t{port_space} << 16 | port;
}

}  // namespace weft::roce::cm
