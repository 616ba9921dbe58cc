// The InfiniBand transport headers that RoCEv2 carries in UDP: the base header (BTH) and its extensions.
#pragma once

#include "core/base/bytes.hpp"
#include "core/base/result.hpp"
#include "core/memory/keys.hpp"
#include "roce/counters.hpp"
#include "roce/psn.hpp"

namespace weft::roce {

inline constexpr std::size_t max_mtu = 4096;
inline constexpr std::uint16_t default_pkey = 0xffff;
inline constexpr std::uint32_t cm_qp_number = 1;
inline constexpr std::uint32_t multicast_qp_number = mask_24;

// The top three bits of an opcode.
enum class Service : std::uint8_t { rc = 0, uc = 1, ud = 3, congestion = 4 };

// The low five bits of an opcode. A message is one Only packet, or a First, any Middles and a Last.
enum class Opcode : std::uint8_t {
    send_first = 0,
    send_middle = 1,
    send_last = 2,
    send_last_immediate = 3,
    send_only = 4,
    send_only_immediate = 5,
    write_first = 6,
    write_middle = 7,
    write_last = 8,
    write_last_immediate = 9,
    write_only = 10,
    write_only_immediate = 11,
    read_request = 12,
    read_response_first = 13,
    read_response_middle = 14,
    read_response_last = 15,
    read_response_only = 16,
    acknowledge = 17,
    atomic_acknowledge = 18,
    compare_swap = 19,
    fetch_add = 20,
    send_last_invalidate = 22,
    send_only_invalidate = 23,
    atomic_write = 29,  // It is answered like an empty Read.
    notification = 1,   // With `Service::congestion`, this code is a CNP.
};

enum class Kind : std::uint8_t {
    unknown,
    send,
    write,
    read_request,
    atomic,
    atomic_write,
    notification,
    read_response,
    acknowledge,
    atomic_acknowledge,
};

// What an opcode implies: the packet's position in its message, and its headers in the order of the wire.
struct Layout {
    Kind kind = Kind::unknown;
    bool first = false;
    bool last = false;
    bool deth = false;  // Datagram: Q_Key and source QP.
    bool reth = false;  // RDMA: address, key and length.
    bool atomic_eth = false;
    bool aeth = false;  // Acknowledgement: syndrome and MSN.
    bool atomic_ack_eth = false;
    bool immediate = false;
    bool invalidate = false;

    // A query is a request that gets a response of its own, and not just an acknowledgement.
    [[nodiscard]] bool is_query() const { return kind >= Kind::read_request && kind <= Kind::atomic_write; }
    [[nodiscard]] bool is_response() const { return kind >= Kind::read_response; }
    [[nodiscard]] std::size_t header_size() const;
};

enum class Nak : std::uint8_t { sequence = 0, invalid_request = 1, access = 2, operation = 3 };

// The syndrome of an AETH has a type, and five bits whose meaning depends on that.
struct Syndrome {
    enum class Type : std::uint8_t { ack = 0, rnr_nak = 1, nak = 3 };
    static constexpr std::uint8_t no_credit_count = 31;

    Type type = Type::ack;
    std::uint8_t value = no_credit_count;

    static Syndrome of(Nak nak) { return {Type::nak, static_cast<std::uint8_t>(nak)}; }
    bool operator==(const Syndrome&) const = default;
};

struct Packet {
    static constexpr std::size_t bth_size = 12;

    Service service = Service::rc;
    Opcode opcode = Opcode::send_only;
    bool solicited = false;
    bool migrated = true;
    bool ack_request = false;
    std::uint16_t pkey = default_pkey;
    std::uint32_t destination_qp = 0;
    Psn psn{};

    // The layout decides which of these fields are used.
    std::uint32_t qkey = 0;
    std::uint32_t source_qp = 0;
    Iova iova{};
    Key key{};
    std::uint32_t length = 0;
    std::uint64_t swap_or_add = 0;
    std::uint64_t compare = 0;
    Syndrome syndrome;
    std::uint32_t msn = 0;
    std::uint64_t original = 0;
    std::uint32_t immediate_or_key = 0;

    ByteView payload;  // `parse` sets it, without the padding. `emit` does not use it.

    [[nodiscard]] const Layout& layout() const;

    // Takes a UDP payload less its ICRC.
    static Result<Packet, Counter> parse(ByteView bytes);
    // Writes the headers of a packet with that much payload, into `layout().header_size()` bytes.
    void emit(MutableBytes out, std::size_t payload_size) const;
};

constexpr std::size_t padding_for(std::size_t payload_size) { return -payload_size % 4; }

// Even an empty message takes a packet.
constexpr std::uint32_t packets_for(std::uint32_t length, std::uint32_t mtu) {
    return length <= mtu ? 1 : (length - 1) / mtu + 1;
}

}  // namespace weft::roce
