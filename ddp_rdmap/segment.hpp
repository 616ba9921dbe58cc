// A DDP segment (RFC 5041 §4), with the RDMAP control byte that its header carries (RFC 5040 §4.1).
#pragma once

#include <string>
#include <string_view>

#include "core/base/bytes.hpp"
#include "core/base/result.hpp"
#include "core/memory/keys.hpp"
#include "ddp_rdmap/faults.hpp"

namespace weft::rdmap {

using STag = Key;

// The first message of each queue has number 1 (RFC 5041 §4.3), and the count wraps.
enum class Msn : std::uint32_t { first = 1 };
constexpr Msn next(Msn msn) { return Msn{static_cast<std::uint32_t>(msn) + 1}; }

enum class Opcode : std::uint8_t {
    write = 0,
    read_request = 1,
    read_response = 2,
    send = 3,
    send_invalidate = 4,
    send_solicited = 5,
    send_solicited_invalidate = 6,
    terminate = 7,
    // RFC 7306 §4.1
    immediate = 8,
    immediate_solicited = 9,
    atomic_request = 10,
    atomic_response = 11,
};

enum class Queue : std::uint32_t { send = 0, request = 1, terminate = 2, atomic_response = 3 };
inline constexpr std::size_t queue_count = 4;

std::string_view name_of(Opcode opcode);

constexpr bool is_tagged(Opcode opcode) { return opcode == Opcode::write || opcode == Opcode::read_response; }

constexpr bool is_solicited(Opcode opcode) {
    return opcode == Opcode::send_solicited || opcode == Opcode::send_solicited_invalidate ||
           opcode == Opcode::immediate_solicited;
}

constexpr bool invalidates(Opcode opcode) {
    return opcode == Opcode::send_invalidate || opcode == Opcode::send_solicited_invalidate;
}

// RFC 5040 §4.1, figure 4: the queue of an untagged message.
constexpr Queue queue_of(Opcode opcode) {
    if (opcode == Opcode::read_request || opcode == Opcode::atomic_request) return Queue::request;
    if (opcode == Opcode::terminate) return Queue::terminate;
    return opcode == Opcode::atomic_response ? Queue::atomic_response : Queue::send;
}

struct Header {
    static constexpr std::size_t tagged_size = 14;
    static constexpr std::size_t untagged_size = 18;
    static constexpr std::uint8_t current_version = 1;

    bool tagged = false;
    bool last = true;
    std::uint8_t ddp_version = current_version;
    std::uint8_t rdmap_version = current_version;
    Opcode opcode = Opcode::send;
    STag stag{};  // Tagged: the buffer. Untagged: the one to invalidate, if the opcode says so.

    Iova tagged_offset{};  // RFC 5041 §4.2

    Queue queue = Queue::send;  // RFC 5041 §4.3
    Msn msn = Msn::first;
    std::uint32_t message_offset = 0;

    static constexpr Header for_tagged(Opcode opcode, STag stag, Iova offset) {
        return {.tagged = true, .opcode = opcode, .stag = stag, .tagged_offset = offset};
    }
    static constexpr Header for_untagged(Opcode opcode, Msn msn) {
        return {.opcode = opcode, .queue = queue_of(opcode), .msn = msn};
    }

    // Parsing fails only if the bytes are too few.
    static Result<Header, Fault> parse(ByteView ulpdu);
    // Checks what needs no state: the versions, the queue number, and that the opcode suits the rest.
    [[nodiscard]] Result<void, Fault> check() const;

    [[nodiscard]] constexpr std::size_t size() const { return tagged ? tagged_size : untagged_size; }
    // Returns the part of `out` that it filled.
    ByteView emit(std::span<std::byte, untagged_size> out) const;
    // For example "Write to STag 0x1234 at 0x1000".
    [[nodiscard]] std::string describe() const;

    bool operator==(const Header&) const = default;
};

}  // namespace weft::rdmap
